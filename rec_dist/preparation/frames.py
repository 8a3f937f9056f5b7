"""Rows in memory: pandas and Polars frames, Arrow tables and dicts. Neither library is imported here."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Source
from rec_dist.preparation.blocks import NameIndex, check_column_count
from rec_dist.preparation.criteo import criteo_names
from rec_dist.preparation.parquet import BLOCK_BYTES, ParquetBlock
from rec_dist.preparation.python_values import column_of

_FEW_ROWS = 32
_PLAIN_TYPE = re.compile(r"(?i)u?int\d+|float64|double|bool(ean)?|(large_)?str(ing(_view)?)?|object|null")

Record = Mapping[Any, Any]


def is_in_memory(rows: Any) -> bool:
    """A frame, or a list of dicts."""
    if isinstance(rows, list | tuple):
        return bool(rows) and isinstance(rows[0], Mapping)
    return hasattr(rows, "__arrow_c_stream__") or _is(rows, "pandas", "DataFrame") or _is(rows, "polars", "LazyFrame")


def is_series(row: Any) -> bool:
    """One row of a pandas frame."""
    return _is(row, "pandas", "Series")


def few_records(rows: Any) -> list[Record]:
    """A short frame's rows, which are quicker to take than its columns, if Python holds each value as it is."""
    if _is(rows, "pandas", "DataFrame") and len(rows) <= _FEW_ROWS:
        names, kinds = rows.columns.tolist(), {kind.name for kind in set(rows.dtypes.array)}
        # `iloc` is four times as quick, but without text beside them it would turn integers into floats.
        values = partial(_first_row, rows) if len(rows) == 1 and "str" in kinds else partial(rows.to_numpy, object)
    elif _is(rows, "polars", "DataFrame") and len(rows) <= _FEW_ROWS:
        names, kinds, values = rows.columns, set(map(str, rows.dtypes)), rows.rows
    elif isinstance(rows, pa.Table | pa.RecordBatch) and len(rows) <= _FEW_ROWS:
        names, kinds = rows.column_names, set(map(str, set(rows.schema.types)))
        values = partial(_arrow_rows, rows)
    else:
        return []
    if len(set(names)) < len(names) or not all(map(_PLAIN_TYPE.fullmatch, kinds)):
        return []
    return [dict(zip(names, row, strict=True)) for row in values()]


class Frame:
    """Columns are converted only when they are asked for, so that the others may hold anything."""

    def __init__(self, rows: Any, title: str, source: Source | None = None, labelled: bool = False) -> None:
        self.title, self._columns = title, _named_columns(rows, title)
        self.names = [str(name).strip(" ") for name, _ in self._columns]
        check_column_count(len(self.names), title)
        if source and source.format == "criteo" and self.names and all(map(str.isdigit, self.names)):  # no header
            self.names = list(criteo_names(self.names, title, labelled)[0])
        self.rows = len(self._columns[0][1]) if self._columns else len(rows)

    def table(self, wanted: Collection[str] | None = None) -> pa.Table:
        index = NameIndex(self.names)
        found = set(self.names) if wanted is None else {name for asked in wanted for name in index.matching(asked)}
        pairs = [(name, column) for name, (_, column) in zip(self.names, self._columns, strict=True) if name in found]
        return pa.Table.from_arrays([_as_arrow(column) for _, column in pairs], [name for name, _ in pairs])

    def blocks(
        self,
        wanted: Collection[str],
    ) -> Iterator["FrameBlock"]:
        table = self.table(wanted)
        size = block_rows(table) if table.num_columns else max(1, self.rows)
        for start in range(0, max(1, self.rows), size):
            yield FrameBlock(self, table.slice(start, size), start)


class FrameBlock(ParquetBlock):
    """It reads its columns as a Parquet file's."""

    def __init__(self, frame: Frame, rows: pa.Table, first_row: int) -> None:
        super().__init__(Path(frame.title), frame.names, rows, first_row, rows.num_rows)

    @cached_property
    def _partitions(self) -> dict[str, str]:
        return {}

    def _stored(self, name: str) -> pa.Array:
        return self._batch[name].combine_chunks()  # a copy, which lets go of the other rows' text


def block_rows(table: pa.Table) -> int:
    size = table.get_total_buffer_size() + 4 * table.num_rows * table.num_columns  # codes grow when they are decoded
    return int(max(min(table.num_rows, 1024), BLOCK_BYTES * table.num_rows // max(1, size), 1))


def values_of(values: Any) -> pa.Array:
    """A list, a Series, or an array of NumPy or Arrow."""
    column = _as_arrow(values)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _first_row(frame: Any) -> Iterable[Iterable[Any]]:
    return [frame.iloc[0].tolist()]


def _arrow_rows(table: pa.Table) -> Iterable[Iterable[Any]]:
    with suppress(UnicodeDecodeError):  # as a column, it is refused with its place
        return zip(*table.to_pydict().values(), strict=True)
    return ()


def _is(value: Any, library: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _named_columns(rows: Any, title: str) -> list[tuple[Any, Any]]:
    if isinstance(rows, list | tuple):
        for number, record in enumerate(rows, 1):
            if not isinstance(record, Mapping):
                raise UserError(f"{title}, row {number}: expected a dict of columns, found {type(record).__name__}")
        names = dict.fromkeys(name for record in rows for name in record)
        check_column_count(len(names), title)
        return [(name, [record.get(name) for record in rows]) for name in names]
    if _is(rows, "pandas", "DataFrame"):  # a named index is a column, as in the files that pandas writes
        levels = [(n, name) for n, name in enumerate(rows.index.names) if name is not None and name not in rows.columns]
        return [*((name, rows.index.get_level_values(n)) for n, name in levels), *rows.items()]
    if _is(rows, "polars", "LazyFrame"):
        raise UserError(f"{title} is lazy: pass its collect(), or the files that it scans")
    if _is(rows, "polars", "DataFrame"):
        return [(column.name, column) for column in rows.get_columns()]
    try:
        table = pa.table(rows)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(f"{title}: expected a table of named columns, found {type(rows).__name__} ({error})") from None
    return list(zip(table.column_names, table.columns, strict=True))


def _as_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if _is(column, "polars", "Series"):
        if not column.dtype.is_object():
            with suppress(pa.ArrowException):  # Arrow has no integers of 128 bits
                return column.to_arrow()
        return column_of(column.to_list())
    if not (_is(column, "pandas", "Series") or _is(column, "pandas", "Index")):
        return column_of(list(column))
    if hasattr(column.dtype, "categories"):
        codes = column.array.codes
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values_of(column.dtype.categories))
    if column.dtype != object:
        with suppress(pa.ArrowException, TypeError):
            if not isinstance((cells := pa.array(column, from_pandas=True)).type, pa.ExtensionType):  # periods, ranges
                return cells
    return column_of(column.astype(object).to_numpy(na_value=None).tolist())
