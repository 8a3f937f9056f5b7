"""Writing and reading Parquet shards: one column per field, the label, and any row weights."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL, WEIGHT, Field, Schema, Shard

GROUP_ROWS = 32_768

Columns = dict[str, Any]
"""By name, a NumPy array or, for a multi-valued field, an Arrow list array."""


def write_shard(
    folder: Path, name: str, fields: Sequence[Field], groups: Iterable[Columns], weighted: bool = False
) -> Shard:
    """Write each of `groups` as a row group. All but the last must have the split's `group_rows`."""
    layout = shard_layout(fields, weighted)
    # Bit-packing is as small as a dictionary, twice as quick to write, and known to old readers.
    packed = {column.name: "DELTA_BINARY_PACKED" for column in layout if pa.types.is_integer(column.type)}
    path, rows = folder / name, 0
    path.parent.mkdir(exist_ok=True)
    with pq.ParquetWriter(
        path,
        layout,
        compression="none",
        use_dictionary=False,
        column_encoding=packed,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for group in groups:
            writer.write_table(pa.table(group, schema=layout))
            rows += len(group[LABEL])
    return Shard(path=name, rows=rows, bytes=path.stat().st_size, crc32=zlib.crc32(path.read_bytes()))


def check_shards(folder: Path, schema: Schema, splits: Iterable[str]) -> None:
    """Find missing and cut-off shards without reading them. Page checksums catch the rest on reading."""
    for shard in (shard for split in splits for shard in schema.splits[split].shards):
        path = folder / shard.path
        if not path.is_file():
            raise UserError(f"{path} is missing: prepare the data again")
        if (size := path.stat().st_size) != shard.bytes:
            raise _damaged(str(path), f"it has {size:,} bytes, not {shard.bytes:,}")


class RowGroup(NamedTuple):
    path: Path
    number: int
    first_row: int
    rows: int

    def read(self, schema: Schema) -> Columns:
        place = f"{self.path}, rows {self.first_row + 1:,} to {self.first_row + self.rows:,}"
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                table = file.read_row_group(self.number, use_threads=False)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise _damaged(place, str(error).strip()) from None
        if table.num_rows != self.rows or not table.schema.equals(shard_layout(schema.fields, schema.weighted)):
            raise _damaged(place, "its rows or columns are not those in schema.json")
        columns = columns_of(table)
        # The look-up kernels trust their ids. Seen as unsigned, a negative id is too large as well.
        for field in (field for field in schema.fields if field.has_ids):
            ids = columns[field.name].flatten().to_numpy() if field.multi else columns[field.name]
            if ids.view(np.uint32).max(initial=0) >= field.size:
                raise _damaged(f"{place}, column {field.name}", f"an id lies outside the field's {field.size:,}")
        return columns


def row_groups(folder: Path, schema: Schema, split: str) -> list[RowGroup]:
    step = schema.splits[split].group_rows
    groups = []
    for shard in schema.splits[split].shards:
        path = folder / shard.path
        starts = range(0, shard.rows, step)
        groups += [RowGroup(path, number, row, min(step, shard.rows - row)) for number, row in enumerate(starts)]
    return groups


def ids_per_row(folder: Path, schema: Schema) -> float:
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


def shard_layout(fields: Sequence[Field], weighted: bool) -> pa.Schema:
    types = {LABEL: pa.int32()} | ({WEIGHT: pa.float32()} if weighted else {})
    for field in fields:
        types[field.name] = pa.list_(pa.int32()) if field.multi else pa.int32() if field.has_ids else pa.float32()
        if field.valued:
            types[field.values_column] = pa.list_(pa.float32())
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])


def _damaged(place: str, reason: str) -> UserError:
    return UserError(f"{place}: the shard is damaged ({reason}); prepare the data again")
