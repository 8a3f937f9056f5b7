"""JSON lines. Arrow parses the blocks in which each key keeps one type, and Python the others, numbers as text."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Cells, LineBlock, check_column_count
from rec_dist.preparation.cells import as_json, as_written, is_list
from rec_dist.preparation.spans import WHOLE, Span
from rec_dist.preparation.text import MAX_LINE_BYTES, TextBlock, read_text

_HEAD_ROWS = 50
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TYPED = json.JSONDecoder()
_TEXTUAL = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda word: None if word == "NaN" else word.lower()
)


def read_json_lines(path: Location, columns: int, span: Span = WHOLE) -> Iterator["JsonBlock"]:
    return map(JsonBlock, read_text(path, columns, span))


class JsonBlock(LineBlock):
    lists_all_names = False

    def __init__(self, source: TextBlock) -> None:
        super().__init__(source)
        self._head = self._records(_TYPED, _HEAD_ROWS)
        self.names = self._keys(self._head)

    def sample(self, rows: int) -> Cells:
        records = self._records(_TEXTUAL, rows)
        folders = {name: pa.repeat(value, len(records)) for name, value in self._partitions.items()}
        return self._columns(records, self._keys(records)) | folders

    def kept(self, names: Collection[str]) -> Cells:
        columns = self.read(names)
        if nested := [name for name in names if pa.types.is_struct(columns[name].type)]:  # `read` leaves these empty
            records = self._records(_TYPED)
            columns |= {name: as_json([record.get(self._find(name)) for record in records]) for name in nested}
        return {name: as_written(cells) for name, cells in columns.items()}

    def has(self, name: str) -> bool:
        return super().has(name) or name in self._all_keys

    @cached_property
    def _all_keys(self) -> set[str]:
        return set().union(*self._records(_TEXTUAL))

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        names = names or [""]
        layout = pa.schema((n, _type_of([row.get(n) for row in self._head], n in numeric)) for n in names)
        with suppress(pa.ArrowInvalid):
            table = pyarrow.json.read_json(
                pa.BufferReader(self.source.text),
                pyarrow.json.ReadOptions(use_threads=False, block_size=MAX_LINE_BYTES),
                pyarrow.json.ParseOptions(explicit_schema=layout, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            cells = {name: table[name].combine_chunks() for name in names}
            if table.num_rows == self.source.rows and not any(_lost_digits(cells[n]) for n in {*names} - {*numeric}):
                return cells
        return self._columns(self._records(_TEXTUAL), names)

    def _records(self, decoder: json.JSONDecoder, count: int | None = None) -> list[dict[str, Any]]:
        records = []
        for number, line in islice(self.source.lines(), count):
            try:
                records.append(decoder.decode(line.decode()))
                if not isinstance(records[-1], dict):
                    raise ValueError("another kind of value")
            except (ValueError, RecursionError) as error:
                place = self.source.numbering.place(number) + (
                    f", column {error.colno}" if hasattr(error, "colno") else ""
                )
                reason = getattr(error, "msg", error)
                raise UserError(f"{place}: expected one JSON object on each line, in UTF-8 ({reason})") from None
        return records

    def _keys(self, records: list[dict[str, Any]]) -> list[str]:
        keys = list(dict.fromkeys(key for record in records for key in record if key))
        check_column_count(len(keys), str(self.path))
        return keys

    def _columns(self, records: list[dict[str, Any]], names: Collection[str]) -> Cells:
        try:
            return {name.encode().decode(): _column([record.get(name) for record in records]) for name in names}
        except UnicodeEncodeError as error:  # JSON can spell half a character, in a key or a value
            raise UserError(f"{self.source.numbering.place(self.source.first_line)} or later: {error}") from None


def _type_of(values: list[Any], numeric: bool) -> pa.DataType:
    """Told the types, Arrow guesses none: it would take large ids for floats, and some text for dates."""
    first = next((value for value in values if value is not None), 0.0 if numeric else "")
    if isinstance(first, list):
        entries = [entry for value in values if isinstance(value, list) for entry in value]
        return pa.list_(_type_of([entry for entry in entries if not isinstance(entry, list)], numeric))
    return pa.float64() if numeric and type(first) is int else _TYPES.get(type(first), pa.string())


def _lost_digits(cells: pa.Array) -> bool:
    values = cells.flatten() if is_list(cells) else cells
    return values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53


def _column(values: list[Any]) -> pa.Array:
    lists = [value if isinstance(value, list) else [value] for value in values]
    nested = [any(isinstance(entry, list | dict) for entry in entries) for entries in lists]
    if any(nested):
        return pa.array([{} if is_nested else None for is_nested in nested], pa.struct([]))
    words = [[str(entry).lower() if isinstance(entry, bool) else entry for entry in entries] for entries in lists]
    if any(isinstance(value, list) for value in values):
        return pa.array([None if v is None else w for v, w in zip(values, words, strict=True)], pa.list_(pa.string()))
    return pa.array([word for [word] in words], pa.string())
