"""Writing and reading Parquet shards: one column per field, the label, and any row weights."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.schema import LABEL, ROW, WEIGHT, Field, Schema, Shard
from rec_dist.core.storage import Location, files_under, open_input
from rec_dist.data.provenance import provenance_layout

GROUP_ROWS = 32_768

Columns = dict[str, Any]
"""By name, a NumPy array or, for a multi-valued field, an Arrow list array."""


def write_shard(
    folder: Location, name: str, fields: Sequence[Field], groups: Iterable[Columns], weighted: bool = False
) -> Shard:
    """Write each of `groups` as a row group. All but the last must have the split's `group_rows`."""
    return write_columns(folder, name, shard_layout(fields, weighted), groups)


def write_columns(folder: Location, name: str, layout: pa.Schema, groups: Iterable[Columns]) -> Shard:
    # Bit-packing is as small as a dictionary, twice as quick to write, and known to old readers.
    packed = {c.name: "DELTA_BINARY_PACKED" for c in layout if c.type == pa.int32() or c.name == ROW}
    sink, rows = pa.BufferOutputStream(), 0
    with pq.ParquetWriter(
        sink,
        layout,
        compression="none",
        use_dictionary=False,
        column_encoding=packed,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for group in groups:
            writer.write_table(table := pa.table(group, schema=layout))
            rows += len(table)
    return Shard(path=name, rows=rows, bytes=sink.tell(), crc32=store(folder / name, sink))


def store(path: Location, sink: pa.BufferOutputStream) -> int:
    """Write what `sink` has taken, and return its checksum."""
    content = sink.getvalue()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return zlib.crc32(content)


def check_shards(folder: Location, schema: Schema, splits: Iterable[str]) -> None:
    """Find missing and cut-off shards without reading them. Page checksums catch the rest on reading."""
    parts, sizes = [schema.splits[split] for split in splits], files_under(folder)
    for shard in (shard for part in parts for shard in part.shards + part.provenance):
        path = folder / shard.path
        if path not in sizes:
            raise UserError(f"{path} is missing: prepare the data again")
        if (size := sizes[path]) != shard.bytes:
            raise _damaged(str(path), f"it has {size:,} bytes, not {shard.bytes:,}")


class RowGroup(NamedTuple):
    path: Location
    number: int
    first_row: int
    rows: int
    provenance_path: Location | None

    def read(self, schema: Schema, names: Sequence[str] | None = None) -> Columns:
        """The columns of these `names`, or all."""
        columns = self._read(self.path, shard_layout(schema.fields, schema.weighted), names)
        # The look-up kernels trust their ids. Seen as unsigned, a negative id is too large as well.
        for field in (field for field in schema.fields if field.has_ids and field.name in columns):
            ids = columns[field.name].flatten().to_numpy() if field.multi else columns[field.name]
            if ids.view(np.uint32).max(initial=0) >= field.size:
                place = f"{self._place(self.path)}, column {field.name}"
                raise _damaged(place, f"an id lies outside the field's {field.size:,}")
        return columns

    def provenance(self, schema: Schema, names: Sequence[str]) -> Columns:
        """Those of the named columns that the data has."""
        layout = provenance_layout(schema.source)
        names = [name for name in names if name in layout.names]
        return self._read(self.provenance_path, layout, names) if self.provenance_path and names else {}

    def _read(self, path: Location, layout: pa.Schema, names: Sequence[str] | None) -> Columns:
        try:
            with open_input(path) as source:
                file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=isinstance(path, S3Path))
                table, found = file.read_row_group(self.number, names, use_threads=False), file.schema_arrow
        except (OSError, ValueError, pa.ArrowException) as error:
            if "AWS Error" in str(error):  # Arrow has one kind of error for a bad page and a store that is down
                raise OSError(f"cannot read {path}: {error}") from None
            raise _damaged(self._place(path), str(error).strip()) from None
        if table.num_rows != self.rows or not found.equals(layout):
            raise _damaged(self._place(path), "its rows or columns are not those in schema.json")
        return columns_of(table)

    def _place(self, path: Location) -> str:
        return f"{path}, rows {self.first_row + 1:,} to {self.first_row + self.rows:,}"


def row_groups(folder: Location, schema: Schema, split: str) -> list[RowGroup]:
    part, groups = schema.splits[split], []
    for shard, provenance in zip_longest(part.shards, part.provenance):
        path, beside = folder / shard.path, folder / provenance.path if provenance else None
        for number, row in enumerate(range(0, shard.rows, part.group_rows)):
            groups.append(RowGroup(path, number, row, min(part.group_rows, shard.rows - row), beside))
    return groups


def ids_per_row(folder: Location, schema: Schema) -> float:
    """About how many ids a row has, by the first training rows. Sequences have none stored, and count as short."""
    lists, groups = [field for field in schema.fields if field.multi], row_groups(folder, schema, "train")
    if not (lists and groups):
        return schema.num_fields + 10 * len(lists)
    columns = groups[0].read(schema)
    return schema.num_fields - len(lists) + sum(len(columns[field.name].flatten()) for field in lists) / groups[0].rows


def columns_of(table: pa.Table) -> Columns:
    return {
        name: column.combine_chunks() if pa.types.is_list(column.type) else column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def joined(parts: Sequence[Columns]) -> Columns:
    return {name: joined_column(parts, name) for name in parts[0]}


def joined_column(parts: Sequence[Columns], name: str) -> Any:
    columns = [part[name] for part in parts]
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def taken(columns: Columns, rows: NDArray[np.integer]) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def blank_row(schema: Schema) -> Columns:
    """Zeros and empty lists."""
    layout = shard_layout(schema.fields, schema.weighted)
    return columns_of(pa.table([[[]] if pa.types.is_list(kind) else [0] for kind in layout.types], schema=layout))


def shard_layout(fields: Sequence[Field], weighted: bool) -> pa.Schema:
    types = {LABEL: pa.int32()} | ({WEIGHT: pa.float32()} if weighted else {})
    for field in fields:
        types[field.name] = pa.list_(pa.int32()) if field.multi else pa.int32() if field.has_ids else pa.float32()
        if field.valued:
            types[field.values_column] = pa.list_(pa.float32())
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])


def _damaged(place: str, reason: str) -> UserError:
    return UserError(f"{place}: the shard is damaged ({reason}); prepare the data again")


def in_slices(columns: Columns, size: int) -> Iterator[Columns]:
    for start in range(0, len(next(iter(columns.values()))), size):
        yield {name: column[start : start + size] for name, column in columns.items()}
