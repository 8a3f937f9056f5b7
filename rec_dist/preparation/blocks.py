"""What every reader yields: some rows of one file, whose columns can be asked for by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.storage import Location
from rec_dist.preparation.cells import BadCellError, Converted
from rec_dist.preparation.files import RawFiles, partitions
from rec_dist.preparation.text import TextBlock
from rec_dist.preparation.threads import map_in_threads

MAX_COLUMNS = 10_000

Cells = dict[str, pa.Array]
"""Columns by name, in whatever types the file has."""

Part = TypeVar("Part")
AnyBlock = TypeVar("AnyBlock", bound="Block")


class NameIndex:
    """Finds columns by name. Case counts only where it has to."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_folded: dict[str, list[str]] = {}
        for name in names:
            self._by_folded.setdefault(name.strip().casefold(), []).append(name)

    def matching(self, name: str) -> list[str]:
        alike = self._by_folded.get(name.strip().casefold(), [])
        return [name] * alike.count(name) or alike


class Block(ABC):
    path: Location
    stored_bytes: int  # the part of the file on disk that it came from, for progress
    names: Sequence[str]
    decimal_marks = "."
    lists_all_names = True  # if not, rows simply leave out the columns that they lack

    @abstractmethod
    def place(self, row: int) -> str:
        """Name the file and the line or row of the block's `row`, counted from 0."""

    @abstractmethod
    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        """The file's own columns, by their exact names. At least one column, whatever is asked for."""

    def read(self, names: Collection[str], numeric: Collection[str] = ()) -> Cells:
        """Columns of the file or of its folders. Text stays as written, but that of `numeric` may come as floats."""
        found = {name: self._find(name) for name in names}
        own = [name for name in dict.fromkeys(found.values()) if name not in self._partitions]
        cells = self._read(own, {found[name] for name in numeric})
        rows = len(next(iter(cells.values())))
        cells |= {name: pa.repeat(value, rows) for name, value in self._partitions.items()}
        return {name: cells[found[name]] for name in names}

    def convert(self, cells: Cells, name: str, function: Callable[..., Converted], *arguments: Any) -> Converted:
        """Apply `function` to one column of `cells`, and name the file, line and column of a cell that it refuses."""
        try:
            return function(cells[name], *arguments)
        except BadCellError as error:
            if not self.has(name):
                raise self.lacking(name) from None
            raise UserError(f"{self.place(error.row)}, column {name}: {error}") from None

    def sample(self, rows: int) -> Cells:
        """The first rows of each named column."""
        return {name: cells[:rows] for name, cells in self.read([*filter(None, self.names), *self._partitions]).items()}

    def kept(self, names: Collection[str]) -> Cells:
        """Columns to copy beside the scores, in types that are the same throughout the file."""
        return self.read(names)

    def has(self, name: str) -> bool:
        return bool(self._index.matching(name))

    def lacking(self, name: str) -> UserError:
        return no_such_column(self.header_place, name, self.names)

    @property
    def header_place(self) -> str:
        return str(self.path)

    @cached_property
    def _partitions(self) -> dict[str, str]:
        return {name: value for name, value in partitions(self.path).items() if name not in self.names}

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex([*self.names, *self._partitions])

    def _find(self, name: str) -> str:
        match self._index.matching(name):
            case [found]:
                return found
            case []:
                if self.lists_all_names:
                    raise self.lacking(name)
                return name
        raise UserError(f"{self.header_place}: the header names column {name} twice")


class LineBlock(Block):
    """A block of a text file, with a row on each line."""

    def __init__(self, source: TextBlock) -> None:
        self.source, self.path, self.stored_bytes = source, source.path, source.stored_bytes

    def place(self, row: int) -> str:
        return self.source.place(row)


def parse_blocks(
    stage: str, files: RawFiles, blocks: Iterable[AnyBlock], parse: Callable[[AnyBlock], Part], report: Report
) -> Iterator[Part]:
    """Side by side, with the results in order."""
    done, total = 0, files.stored_bytes
    for part, size in map_in_threads(lambda block: (parse(block), block.stored_bytes), blocks):
        done += size
        report(Progress(stage, done, total))
        yield part


def no_such_column(place: str, name: str, names: Sequence[str]) -> UserError:
    listed = ", ".join(other[:40] for other in names[:50]) + (", ..." if len(names) > 50 else "")
    return UserError(f"{place}: there is no column {name}; the columns are {listed}")


def check_column_count(count: int, place: str) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{place}: {count:,} columns are more than the limit of {MAX_COLUMNS:,}")
