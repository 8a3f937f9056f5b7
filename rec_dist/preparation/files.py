"""The files that the user's paths, folders and globs stand for."""

import glob
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Self, TypeVar
from urllib.parse import unquote

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.storage import Location

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class RawFiles:
    named: tuple[tuple[Location, tuple[Location, ...]], ...]  # what the user wrote, and the files under it

    @classmethod
    def find(cls, names: Sequence[Location]) -> Self:
        return cls(
            tuple((name, _objects_under(name) if isinstance(name, S3Path) else _files_under(name)) for name in names)
        )

    @property
    def paths(self) -> list[Location]:
        return [path for _, paths in self.named for path in paths]

    @property
    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def blocks(self, read: Callable[[Location], Iterator[Piece]]) -> Iterator[Piece]:
        """What `read` makes of each file. All that the user named must have rows."""
        for name, paths in self.named:
            block = None
            for block in (block for path in paths for block in read(path)):
                yield block
            if block is None:
                raise _no_rows(name, paths)

    def check_rows(self, filled: Collection[Location]) -> None:
        """As `blocks` does, for whoever has read the files apart and found rows in those `filled`."""
        for name, paths in self.named:
            if not any(path in filled for path in paths):
                raise _no_rows(name, paths)

    @property
    def pipes(self) -> list[Path]:
        return [path for path in self.paths if isinstance(path, Path) and not path.is_file()]

    def refuse_pipes(self, reason: str = "and this format is read twice: save it first") -> None:
        for path in self.pipes:
            raise UserError(f"{path} is not a regular file, {reason}")


def absolute(path: Location) -> Location:
    """With links left as they are, as a file's name and folders tell how to read it."""
    return path.absolute() if isinstance(path, Path) else path


def partitions(path: Location) -> dict[str, str]:
    """The columns that Hive-style folders such as day=3 give to a file's rows."""
    pairs = (part.partition("=") for part in absolute(path).parent.parts)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, equals, value in pairs if equals}


def _no_rows(name: Location, paths: tuple[Location, ...]) -> UserError:
    return UserError(f"{name}, line 1: the file has no rows" if paths == (name,) else f"{name} has no rows")


def _objects_under(name: S3Path) -> tuple[S3Path, ...]:
    """From one listing, of the folder before any wildcard."""
    if name.is_file():
        return (name,)
    depth = max(1, len([*takewhile(lambda part: not glob.has_magic(part), name.parts)]))
    listed = sorted(S3Path(PurePosixPath(*name.parts[:depth])).files())
    if not (files := tuple(path for path in listed if _fits(path.parts[depth:], name.parts[depth:]))):
        raise UserError(f"{name}: no such file")
    return files


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this file, or a folder above it."""
    if any(part.startswith(".") or _is_bookkeeping(part) for part in parts):
        return False
    if not (parts and pattern):
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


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
