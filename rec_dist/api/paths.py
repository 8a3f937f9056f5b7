from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.storage import Location, locate

PathLike = str | Path  # an S3 URI is given as text


def as_locations(files: PathLike | Sequence[PathLike]) -> list[Location]:
    names = [files] if isinstance(files, PathLike | Mapping) or not isinstance(files, Iterable) else list(files)
    for name in names:
        if not isinstance(name, PathLike | S3Path):
            raise UserError(f"expected a path or a list of paths, found {type(name).__name__}")
    return [locate(name) for name in names]


def as_names(names: str | Sequence[str]) -> list[str]:
    """A list, or text with commas between."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
