"""Lines of words that spaces or tabs part, however many of them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location
from rec_dist.data.entries import as_lists
from rec_dist.preparation.blocks import Cells, LineBlock
from rec_dist.preparation.cells import BadCellError, as_text, list_lengths
from rec_dist.preparation.delimited import Naming
from rec_dist.preparation.text import TextBlock, read_text


class SplitLines(LineBlock):
    """Columns that a subclass parts by a rule of its own."""

    names: Sequence[str] = ("1", "2")

    def text(self) -> pa.Array:
        lines = pc.split_pattern(pa.array([self.source.text.replace(b"\r", b"\n")], pa.binary()), "\n").flatten()
        return pc.utf8_trim_whitespace(self.convert({"1": lines.filter(pc.not_equal(lines, b""))}, "1", as_text))


class WordLines(SplitLines):
    def __init__(self, source: TextBlock, names: Sequence[str] = SplitLines.names) -> None:
        super().__init__(source)
        self.names = names

    @cached_property
    def words(self) -> pa.Array:
        return pc.utf8_split_whitespace(self.text())

    def convert_words(self, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """Name the line and column of a word that `convert` refuses."""
        try:
            return as_lists(list_lengths(self.words), convert(self.words.flatten()))
        except BadCellError as error:
            starts = self.words.offsets.to_numpy()
            row = int(np.searchsorted(starts, error.row, side="right")) - 1
            raise UserError(f"{self.place(row)}, column {error.row - starts[row] + 1}: {error}") from None

    def columns(self, count: int, convert: Callable[[pa.Array], pa.Array]) -> list[pa.Array]:
        lengths = list_lengths(self.words)
        if len(rows := np.flatnonzero(lengths != count)):
            found = lengths[rows[0]]
            place = f"{self.place(rows[0])}, column {min(found, count) + 1}"
            raise UserError(f"{place}: expected {count} columns parted by spaces or tabs, found {found}")
        words = self.convert_words(convert).flatten()
        return [words.take(np.arange(column, len(words), count)) for column in range(count)]

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        return dict(zip(self.names, self.columns(len(self.names), as_text), strict=True))

    @property
    def header_place(self) -> str:
        return self.place(0)


def is_spaced(path: Location) -> bool:
    """Whether the first line has several words, and none of the marks that part a table's columns."""
    first = next((line for source in read_text(path) for _, line in source.lines()), b"")
    return len(first.split()) > 1 and not re.search(rb"[\t,;|]", first)


def read_word_lines(path: Location) -> Iterator[WordLines]:
    for source in read_text(path):
        if b"\n\t" in b"\n" + source.text or b" \t" in source.text:  # a spreadsheet's empty row is all tabs
            source = replace(source, text=re.sub(rb"(?m)^[ \t]+(?=\r?$)", b"", source.text))
        if not source.is_blank:
            yield WordLines(source)


def read_word_table(path: Location, naming: Naming) -> Iterator[WordLines]:
    """Its first line tells its columns."""
    names: Sequence[str] = ()
    for block in read_word_lines(path):
        source = block.source
        if not names:
            names, is_header = naming(block.words[0].as_py(), block.place(0))
            source = source.after(is_header * next(re.finditer(rb"[^\r\n]+\r?\n?", source.text)).end())
        if not source.is_blank:
            yield WordLines(source, names)
