"""Parsing a block of delimited lines with Arrow, and naming the line and column of any fault."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL
from rec_dist.preparation.text import MAX_LINE_BYTES, TextBlock, line_too_long

MISSING_NUMBERS = tuple(pyarrow.csv.ConvertOptions().null_values)
_LARGEST_NUMBER = float(np.finfo(np.float32).max)
# Where semicolons part the columns, 1.065 is likely to mean 1065.
_POINT_OF_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"


@dataclass(frozen=True)
class DelimitedBlock:
    source: TextBlock
    delimiter: str
    names: tuple[str, ...]
    numeric: tuple[str, ...]  # with the label, if it is wanted
    textual: tuple[str, ...]

    def parse(self) -> pa.RecordBatch:
        """The checked rows: numbers as floats (NaN if missing), and text without the spaces around it."""
        if self.delimiter == ";" and re.search(_POINT_OF_THOUSANDS.encode(), self.source.text):
            self._check_each_line()
        try:
            table = self._read_padded() if b" " in self.source.text else self._read(self.textual, self.numeric)
        except pa.ArrowInvalid as error:
            self._explain(error)
        columns = {name: table[name].combine_chunks() for name in self.textual}
        for name in self.numeric:
            values = table[name].to_numpy()
            wrong = (values != 0) & (values != 1) if name == LABEL else np.abs(values) > _LARGEST_NUMBER
            if wrong.any():
                row = int(wrong.argmax())
                raise _wrong_cell(self.source.place(row), name, self.text([name])[name][row].as_py())
            columns[name] = pa.array(values)
        return pa.record_batch(columns)

    def text(self, names: Collection[str]) -> pa.Table:
        """Columns as written."""
        if absent := [name for name in names if name not in self.names]:
            raise UserError(f"{self.source.path} has no column {absent[0]}; it has {', '.join(self.names)}")
        try:
            return self._read(names)
        except pa.ArrowInvalid as error:
            self._explain(error)

    def _read(self, textual: Collection[str], numeric: Collection[str] = ()) -> pa.Table:
        types = dict.fromkeys(textual, pa.string()) | dict.fromkeys(numeric, pa.float64())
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

    def _read_padded(self) -> pa.Table:
        table = self._read([*self.textual, *self.numeric])
        columns = {name: pc.ascii_trim(table[name], " ") for name in table.column_names}
        for name in self.numeric:
            missing = pc.is_in(columns[name], pa.array(MISSING_NUMBERS))
            columns[name] = pc.if_else(missing, None, columns[name]).cast(pa.float64())
        return pa.table(columns)

    def _explain(self, error: pa.ArrowInvalid) -> NoReturn:
        self._check_each_line()  # Arrow names no line for most faults
        raise UserError(f"{self.source.path}, line {self.source.first_line} or later: {error}")

    def _check_each_line(self) -> None:
        for number, line in self.source.lines():
            place = f"{self.source.path}, line {number}"
            cells = split_line(line, self.delimiter, place)
            if len(cells) != len(self.names):
                column = self.names[min(len(cells), len(self.names) - 1)]
                raise UserError(f"{place}, column {column}: expected {len(self.names)} columns, found {len(cells)}")
            for name, cell in zip(self.names, cells, strict=True):
                if name not in self.numeric or cell in MISSING_NUMBERS:
                    continue
                if not is_number(cell):
                    raise _wrong_cell(place, name, cell)
                if self.delimiter == ";" and re.fullmatch(_POINT_OF_THOUSANDS, cell):
                    raise UserError(
                        f"{place}, column {name}: the point in {cell} may mark thousands or decimals; "
                        "save the file without thousands marks, or with tabs or commas"
                    )


def split_line(line: bytes, delimiter: str, place: str) -> list[str]:
    if len(line) > MAX_LINE_BYTES:
        raise line_too_long(place)
    try:
        return [cell.strip(" ") for cell in next(csv.reader([line.decode()], delimiter=delimiter, strict=True))]
    except UnicodeDecodeError as error:
        column = line[: error.start].count(delimiter.encode()) + 1
        raise UserError(f"{place}, column {column}: not UTF-8 text (a gzipped file's name must end in .gz)") from None
    except csv.Error as error:
        raise UserError(f"{place}: cannot tell the columns apart; is a quote left open? ({error})") from None


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def _wrong_cell(place: str, name: str, cell: str) -> UserError:
    expected = "0 or 1" if name == LABEL else "a finite number"
    return UserError(f"{place}, column {name}: expected {expected}, found {cell[:40]!r}")
