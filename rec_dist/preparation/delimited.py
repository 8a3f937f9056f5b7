"""CSV and its kin, parsed by Arrow. The line and column of any fault are named."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Cells, LineBlock, check_column_count
from rec_dist.preparation.spans import WHOLE, Span
from rec_dist.preparation.text import MAX_LINE_BYTES, TextBlock, first_lines, read_text

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
_QUOTE, _LF, _CR = b'"\n\r'
_OPEN_QUOTE = f"is a quote left open? It must close at its value's end, within {MAX_LINE_BYTES >> 20} MiB"
_NOT_TEXT = "not UTF-8 text (a gzipped file's name must end in .gz, Parquet's in .parquet)"

Naming = Callable[[list[str], str], tuple[Sequence[str], bool]]
"""From a file's first line and its place: the columns' names, and whether that line is a header."""


class _Layout(NamedTuple):
    delimiter: str
    names: Sequence[str]
    place: str


def names_from_header(cells: list[str], place: str) -> tuple[Sequence[str], bool]:
    return cells, True


def read_delimited(
    path: Location, naming: Naming, skip_empty_rows: bool = False, span: Span = WHOLE
) -> Iterator["DelimitedBlock"]:
    """The file's first row tells its delimiter and columns."""
    sources = read_text(path, span=span)
    if (first := next(sources, None)) is None:
        return
    if span.start:
        layout, _ = _read_first_row(next(first_lines(path)), naming)
    else:
        layout, first = _read_first_row(first, naming)
    empty_row = layout.delimiter.encode() * (len(layout.names) - 1)  # as spreadsheets save it
    for source in _in_whole_rows(chain([first], sources), layout):
        if skip_empty_rows and empty_row in source.text:
            source = replace(source, text=re.sub(rb"(?m)^%s(?=\r?$)" % re.escape(empty_row), b"", source.text))
        if not source.is_blank:
            yield DelimitedBlock(source, layout)


def _read_first_row(source: TextBlock, naming: Naming) -> tuple[_Layout, TextBlock]:
    unquoted = b"".join(next(re.finditer(rb'(?:"[^"]*"|[^\r\n])+', source.text))[0].split(b'"')[::2])
    delimiter = max("\t,;|", key=lambda mark: unquoted.count(mark.encode()))
    place, cells, lines = next(_rows(source, delimiter))
    if any("\0" in cell for cell in cells):
        raise UserError(f"{place}: {_NOT_TEXT}")
    check_column_count(len(cells), place)
    names, is_header = naming([cell.strip(" ") for cell in cells], place)
    header = source.text.splitlines(keepends=True)[:lines] if is_header else []
    return _Layout(delimiter, names, place), source.after(sum(map(len, header)))


def _in_whole_rows(sources: Iterator[TextBlock], layout: _Layout) -> Iterator[TextBlock]:
    """A quoted value may span lines, and so blocks. Arrow would let a quote that is left open swallow rows."""
    rest, column = None, 0
    for source in sources:
        if rest:
            source, rest = replace(source, first_line=rest.first_line, text=rest.text + source.text), None
        if b'"' in source.text:
            end, column = _end_of_rows(np.frombuffer(source.text, np.uint8), ord(layout.delimiter))
            if end < len(source.text):
                source, rest = replace(source, text=source.text[:end]), source.after(end)
        yield source
        if rest and len(rest.text) > MAX_LINE_BYTES:
            break
    if rest:
        raise UserError(f"{rest.place(0)}, column {layout.names[min(column, len(layout.names) - 1)]}: {_OPEN_QUOTE}")


@njit(nogil=True, cache=True)
def _end_of_rows(text: NDArray[np.uint8], delimiter: int) -> tuple[int, int]:
    """Where the first row with an open quote starts, or else the text ends, and the column of that quote."""
    row = value = column = 0
    quoted = spans = False
    for at, byte in enumerate(text):
        if spans and at - row > MAX_LINE_BYTES:
            return row, column
        if byte == _QUOTE and text[value] == _QUOTE and (quoted or at == value or text[at - 1] == _QUOTE):
            quoted = not quoted  # a doubled quote closes and opens again
        elif quoted:
            spans |= byte in (_LF, _CR)
        elif byte == delimiter:
            value, column, spans = at + 1, column + 1, False
        elif byte in (_LF, _CR):
            row, value, column, spans = at + 1, at + 1, 0, False
        elif spans:  # what closed it was another value's opening quote
            return row, column
    return row if quoted else len(text), column


class DelimitedBlock(LineBlock):
    def __init__(self, source: TextBlock, layout: _Layout) -> None:
        super().__init__(source)
        self._layout, self.names = layout, layout.names
        # Spreadsheets turn to semicolons where the comma marks decimals.
        self.decimal_marks = ".," if layout.delimiter == ";" else "."

    @property
    def header_place(self) -> str:
        return self._layout.place

    def place(self, row: int) -> str:
        return next(islice(_rows(self.source, self._layout.delimiter, strict=False), row, None))[0]

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        names = names or self.names[:1]
        if numeric:
            with suppress(pa.ArrowInvalid):  # as text, an odd number can still be read, or be named
                return self._parse(names, numeric)
        try:
            return self._parse(names, ())
        except pa.ArrowInvalid as error:
            self._check_each_row()  # Arrow names no line for most faults
            raise UserError(f"{self.source.numbering.place(self.source.first_line)} or later: {error}") from None

    def _parse(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        types = {name: pa.float64() if name in numeric else pa.string() for name in names}
        quoted = b'"' in self.source.text
        # Where its own blocks meet, Arrow would take a quoted CRLF apart.
        size = len(self.source.text) + 1 if quoted else MAX_LINE_BYTES
        table = pyarrow.csv.read_csv(
            pa.BufferReader(self.source.text),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=size),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.delimiter, quote_char=quoted and '"', newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
        return {name: table[name].combine_chunks() for name in types}

    def _check_each_row(self) -> None:
        for place, cells, _ in _rows(self.source, self._layout.delimiter):
            if len(cells) != len(self.names):
                column = self.names[min(len(cells), len(self.names) - 1)]
                raise UserError(f"{place}, column {column}: expected {len(self.names)} columns, found {len(cells)}")


def _rows(source: TextBlock, delimiter: str, strict: bool = True) -> Iterator[tuple[str, list[str], int]]:
    """Each row's place and cells, and the lines read so far. Slow, and so only for headers and faults."""
    lines = (line.decode(errors="strict" if strict else "replace") for line in source.text.splitlines(keepends=True))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict)
    while True:
        place = source.numbering.place(source.first_line + reader.line_num)
        try:
            cells = next(reader, None)
        except UnicodeDecodeError as error:
            column = error.object[: error.start].count(delimiter.encode()) + 1
            place = f"{source.numbering.place(source.first_line + reader.line_num)}, column {column}"
            raise UserError(f"{place}: {_NOT_TEXT}") from None
        except csv.Error as error:
            raise UserError(f"{place}: {_OPEN_QUOTE} ({error})") from None
        if cells is None:
            return
        if cells:
            yield place, cells, reader.line_num
