"""CSV and its kin, parsed by Arrow. The line and column of any fault are named."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from rec_dist.core.errors import UserError
from rec_dist.preparation.blocks import Cells, LineBlock, check_column_count
from rec_dist.preparation.text import MAX_LINE_BYTES, TextBlock, read_text

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

Naming = Callable[[list[str], str], tuple[Sequence[str], bool]]
"""From a file's first line and its place: the columns' names, and whether that line is a header."""


class _Layout(NamedTuple):
    delimiter: str
    names: Sequence[str]
    place: str


def names_from_header(cells: list[str], place: str) -> tuple[Sequence[str], bool]:
    return cells, True


def read_delimited(path: Path, naming: Naming, skip_empty_rows: bool = False) -> Iterator["DelimitedBlock"]:
    """The file's first line tells its delimiter and columns."""
    layout = None
    for source in read_text(path):
        if layout is None:
            layout, source = _read_first_line(source, naming)
        empty_row = layout.delimiter.encode() * (len(layout.names) - 1)  # as spreadsheets save it
        if skip_empty_rows and empty_row in source.text:
            source = replace(source, text=re.sub(rb"(?m)^%s(?=\r?$)" % re.escape(empty_row), b"", source.text))
        if not source.is_blank:
            yield DelimitedBlock(source, layout)


def _read_first_line(source: TextBlock, naming: Naming) -> tuple[_Layout, TextBlock]:
    number, line = next(source.lines())
    place = f"{source.path}, line {number}"
    unquoted = b"".join(line.split(b'"')[::2])
    delimiter = max("\t,;|", key=lambda mark: unquoted.count(mark.encode()))
    cells = _split_line(line, delimiter, place)
    check_column_count(len(cells), place)
    names, is_header = naming(cells, place)
    rows = replace(source, text=source.text.replace(line, b"", 1)) if is_header else source
    return _Layout(delimiter, names, place), rows


class DelimitedBlock(LineBlock):
    def __init__(self, source: TextBlock, layout: _Layout) -> None:
        super().__init__(source)
        self._layout, self.names = layout, layout.names
        # Spreadsheets turn to semicolons where the comma marks decimals.
        self.decimal_marks = ".," if layout.delimiter == ";" else "."

    @property
    def header_place(self) -> str:
        return self._layout.place

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        names = names or self.names[:1]
        if numeric:
            with suppress(pa.ArrowInvalid):  # as text, an odd number can still be read, or be named
                return self._parse(names, numeric)
        try:
            return self._parse(names, ())
        except pa.ArrowInvalid as error:
            self._check_each_line()  # Arrow names no line for most faults
            raise UserError(f"{self.path}, line {self.source.first_line} or later: {error}") from None

    def _parse(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        types = {name: pa.float64() if name in numeric else pa.string() for name in names}
        quoted = b'"' in self.source.text
        table = pyarrow.csv.read_csv(
            pa.BufferReader(self.source.text),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=MAX_LINE_BYTES),
            pyarrow.csv.ParseOptions(delimiter=self._layout.delimiter, quote_char=quoted and '"'),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
        # A quote that is never closed would swallow the lines after it.
        if quoted and table.num_rows != self.source.rows:
            raise pa.ArrowInvalid("a quoted value spans lines")
        return {name: table[name].combine_chunks() for name in types}

    def _check_each_line(self) -> None:
        for number, line in self.source.lines():
            place = f"{self.path}, line {number}"
            cells = _split_line(line, self._layout.delimiter, place)
            if len(cells) != len(self.names):
                column = self.names[min(len(cells), len(self.names) - 1)]
                raise UserError(f"{place}, column {column}: expected {len(self.names)} columns, found {len(cells)}")


def _split_line(line: bytes, delimiter: str, place: str) -> list[str]:
    try:
        return [cell.strip(" ") for cell in next(csv.reader([line.decode()], delimiter=delimiter, strict=True))]
    except UnicodeDecodeError as error:
        column = line[: error.start].count(delimiter.encode()) + 1
        raise UserError(
            f"{place}, column {column}: not UTF-8 text (a gzipped file's name must end in .gz, Parquet's in .parquet)"
        ) from None
    except csv.Error as error:
        raise UserError(
            f"{place}: cannot tell the columns apart; is a quote left open? A value cannot span lines ({error})"
        ) from None
