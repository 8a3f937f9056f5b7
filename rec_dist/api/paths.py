from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rec_dist.core.storage import Location, locate

PathLike = str | Path  # an S3 URI is given as text


def as_locations(files: PathLike | Sequence[PathLike]) -> list[Location]:
    names = [files] if isinstance(files, PathLike | Mapping) or not isinstance(files, Iterable) else list(files)
    return [locate(name) for name in names]


def if_given(name: PathLike | None) -> Location | None:
    """Without asking for its truth, which a frame in place of a path does not have."""
    return None if name is None or (isinstance(name, str) and not name) else locate(name)


def as_names(names: str | Sequence[str]) -> list[str]:
    """A list, or text with commas between."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
