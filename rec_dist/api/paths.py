from collections.abc import Sequence
from pathlib import Path

from rec_dist.core.storage import Location, locate

PathLike = str | Path  # an S3 URI is given as text


def as_locations(files: PathLike | Sequence[PathLike]) -> list[Location]:
    return [locate(files)] if isinstance(files, PathLike) else [locate(file) for file in files]


def as_names(names: str | Sequence[str]) -> list[str]:
    """A list, or text with commas between."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
