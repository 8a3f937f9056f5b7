"""The files that the user's paths, folders and globs stand for."""

import glob
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote

from rec_dist.core.errors import UserError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class RawFiles:
    named: tuple[tuple[Path, tuple[Path, ...]], ...]  # what the user wrote, and the files under it

    @classmethod
    def find(cls, names: Sequence[Path]) -> Self:
        return cls(tuple((name, _files_under(name)) for name in names))

    @property
    def paths(self) -> list[Path]:
        return [path for _, paths in self.named for path in paths]

    @property
    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def blocks(self, read: Callable[[Path], Iterator[Piece]]) -> Iterator[Piece]:
        """What `read` makes of each file. All that the user named must have rows."""
        for name, paths in self.named:
            block = None
            for block in (block for path in paths for block in read(path)):
                yield block
            if block is None:
                raise UserError(f"{name}, line 1: the file has no rows" if paths == (name,) else f"{name} has no rows")

    def refuse_pipes(self) -> None:
        for path in self.paths:
            if not path.is_file():
                raise UserError(f"{path} is not a regular file, and this format is read twice: save it first")


def partitions(path: Path) -> dict[str, str]:
    """The columns that Hive-style folders such as day=3 give to a file's rows."""
    pairs = (part.partition("=") for part in path.absolute().parent.parts)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, equals, value in pairs if equals}


def _files_under(name: Path) -> tuple[Path, ...]:
    if name.is_dir():
        files = [name / found for found in _matches("**", name) if not any(map(_is_bookkeeping, found.parts))]
    elif name.exists():
        return (name,)
    else:
        matches = [found for found in _matches(str(name)) if found.exists() and not _is_bookkeeping(found.name)]
        files = [file for found in matches for file in _files_under(found)]
    if not (files := [file for file in dict.fromkeys(files) if not file.is_dir()]):
        raise UserError(f"{name}: {'the folder has no files' if name.is_dir() else 'no such file'}")
    return tuple(files)


def _matches(pattern: str, folder: Path | None = None) -> list[Path]:
    # Unlike Path.glob, this takes absolute patterns and follows links to folders.
    return sorted(map(Path, glob.glob(pattern, root_dir=folder, recursive=True)))  # noqa: PTH207


def _is_bookkeeping(name: str) -> bool:
    """What Spark and Petastorm write beside the rows, such as _SUCCESS."""
    return name.startswith("_") and "=" not in name
