"""Criteo's click logs: a label, 13 counts and 26 tokens on each line."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL
from rec_dist.preparation.text import MAX_LINE_BYTES, TextBlock, line_too_long, read_blocks

NUMERIC = tuple(f"I{n}" for n in range(1, 14))
CATEGORICAL = tuple(f"C{n}" for n in range(1, 27))
COLUMNS = (LABEL, *NUMERIC, *CATEGORICAL)
_NULLS = frozenset(pyarrow.csv.ConvertOptions().null_values)
# Where semicolons part the columns, 1.065 is likely to mean 1065.
_POINT_OF_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class CriteoBlock:
    source: TextBlock
    delimiter: str
    names: tuple[str, ...]

    def parse(self, labelled: bool) -> pa.RecordBatch:
        """The checked rows: label and counts as floats (NaN if missing), tokens as text."""
        numeric = [LABEL, *NUMERIC] if labelled else list(NUMERIC)
        if self.delimiter == ";" and re.search(_POINT_OF_THOUSANDS.encode(), self.source.text):
            self._check_each_line(numeric)
        try:
            table = self._read(dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(CATEGORICAL, pa.string()))
        except pa.ArrowInvalid as error:
            self._explain(error, numeric)
        columns = {name: table[name].combine_chunks() for name in CATEGORICAL}
        for name in numeric:
            values = table[name].to_numpy()
            wrong = (values != 0) & (values != 1) if name == LABEL else np.abs(values) > _LARGEST_NUMBER
            if wrong.any():
                row = int(wrong.argmax())
                raise _wrong_cell(self.source.place(row), name, self.text([name])[name][row].as_py())
            columns[name] = pa.array(values)
        return pa.record_batch(columns)

    def text(self, names: Collection[str]) -> pa.Table:
        """Columns exactly as written."""
        if absent := [name for name in names if name not in self.names]:
            raise UserError(f"{self.source.path} has no column {absent[0]}; it has {', '.join(self.names)}")
        try:
            return self._read(dict.fromkeys(names, pa.string()))
        except pa.ArrowInvalid as error:
            self._explain(error, ())

    def _read(self, types: dict[str, pa.DataType]) -> pa.Table:
        quoted = b'"' in self.source.text
        table = pyarrow.csv.read_csv(
            pa.BufferReader(self.source.text),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=MAX_LINE_BYTES),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=quoted and '"'),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
        # A quote that is never closed would swallow the lines after it.
        if quoted and table.num_rows != sum(1 for _ in self.source.lines()):
            raise pa.ArrowInvalid("a quoted value spans lines")
        return table

    def _explain(self, error: pa.ArrowInvalid, numeric: Collection[str]) -> NoReturn:
        self._check_each_line(numeric)  # Arrow names no line for most faults
        raise UserError(f"{self.source.path}, line {self.source.first_line} or later: {error}")

    def _check_each_line(self, numeric: Collection[str]) -> None:
        for number, line in self.source.lines():
            place = f"{self.source.path}, line {number}"
            cells = _cells(line, self.delimiter, place)
            if len(cells) != len(self.names):
                column = self.names[min(len(cells), len(self.names) - 1)]
                raise UserError(f"{place}, column {column}: expected {len(self.names)} columns, found {len(cells)}")
            for name, cell in zip(self.names, cells, strict=True):
                if name in numeric and cell not in _NULLS and not _is_number(cell):
                    raise _wrong_cell(place, name, cell)
                if name in numeric and self.delimiter == ";" and re.fullmatch(_POINT_OF_THOUSANDS, cell):
                    raise UserError(
                        f"{place}, column {name}: the point in {cell} may mark thousands or decimals; "
                        "save the file without thousands marks, or with tabs or commas"
                    )


def read_criteo(paths: Sequence[Path], labelled: bool) -> Iterator[CriteoBlock]:
    """Blocks of the files' rows, in order. Each file's first line tells its delimiter and columns."""
    for path in paths:
        layout, empty = None, True
        for source in read_blocks(path):
            if layout is None:
                source = replace(source, text=source.text.removeprefix(BOM_UTF8))
            source = _without_padding(source)
            if layout is None and not source.is_blank:
                layout = _first_block(source, labelled)
                source = layout.source
            if layout is not None and not source.is_blank:
                empty = False
                yield replace(layout, source=source)
        if empty:
            raise UserError(f"{path}, line 1: the file has no rows")


def _without_padding(source: TextBlock) -> TextBlock:
    """Drop the spaces around values, which would make other ids of them. Quoted text stays as it is."""
    if b" " not in source.text:
        return source
    padding = rb'("[^"\r\n]*")|(?<![^\t,;\r\n]) +|(?<! ) +(?![^\t,;\r\n])'
    return replace(source, text=re.sub(padding, rb"\1", source.text))


def _first_block(source: TextBlock, labelled: bool) -> CriteoBlock:
    number, line = next(source.lines())
    place = f"{source.path}, line {number}"
    delimiter = max("\t,;", key=lambda mark: line.count(mark.encode()))
    cells = _cells(line, delimiter, place)
    if _is_header(cells):
        source = replace(source, text=source.text.replace(line, b"", 1))
        known = {name.lower(): name for name in COLUMNS}
        names = tuple(known.get(cell.lower(), cell) for cell in cells)
        if set(CATEGORICAL) & set(names):
            _check_header(names, COLUMNS if labelled else COLUMNS[1:], place)
            return CriteoBlock(source, delimiter, names)
    if len(cells) == len(COLUMNS) or (len(cells) == len(COLUMNS) - 1 and not labelled):
        return CriteoBlock(source, delimiter, COLUMNS[-len(cells) :])
    if cells[len(COLUMNS) :] == [""]:  # each line ends in a delimiter
        return CriteoBlock(source, delimiter, (*COLUMNS, "after C26"))
    column = COLUMNS[min(len(cells), len(COLUMNS) - 1)]
    hint = " (a file without labels can only be given to predict)" if len(cells) == len(COLUMNS) - 1 else ""
    raise UserError(f"{place}, column {column}: expected 40 columns (label, I1-I13, C1-C26), found {len(cells)}{hint}")


def _is_header(cells: list[str]) -> bool:
    """Names throughout, or the column numbers that pandas writes. The first and last may be nameless."""
    numbered = cells == [str(n) for n in range(len(cells))]
    return numbered or (all(cell not in _NULLS for cell in cells[1:-1]) and not any(map(_is_number, cells)))


def _check_header(names: tuple[str, ...], needed: Sequence[str], place: str) -> None:
    for name in needed:
        if names.count(name) != 1:
            raise UserError(f"{place}, column {name}: the header names it {names.count(name)} times, not once")


def _cells(line: bytes, delimiter: str, place: str) -> list[str]:
    if len(line) > MAX_LINE_BYTES:
        raise line_too_long(place)
    try:
        return next(csv.reader([line.decode()], delimiter=delimiter, strict=True))
    except UnicodeDecodeError as error:
        column = line[: error.start].count(delimiter.encode()) + 1
        raise UserError(f"{place}, column {column}: not UTF-8 text (a gzipped file's name must end in .gz)") from None
    except csv.Error as error:
        raise UserError(f"{place}: cannot tell the columns apart; is a quote left open? ({error})") from None


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def _wrong_cell(place: str, name: str, cell: str) -> UserError:
    expected = "0 or 1" if name == LABEL else "a finite number"
    return UserError(f"{place}, column {name}: expected {expected}, found {cell[:40]!r}")
