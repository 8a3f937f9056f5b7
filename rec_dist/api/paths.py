from collections.abc import Sequence
from pathlib import Path

PathLike = str | Path


def as_paths(files: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(files)] if isinstance(files, PathLike) else [Path(file) for file in files]
