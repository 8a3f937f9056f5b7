"""Parquet files, those of Petastorm's stores included. Their pickled schema is never looked at."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from io import BytesIO
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.storage import Location, open_input
from rec_dist.preparation.blocks import Block, Cells, NameIndex, check_column_count
from rec_dist.preparation.spans import WHOLE, Span

BLOCK_BYTES = 16 << 20
_NPY, _NPZ = b"\x93NUMPY", b"PK\x03\x04"
_MAX_ARRAY_BYTES = 16 << 20


class _BadArrayError(UserError):
    pass


def read_parquet(path: Location, wanted: Collection[str] | None, span: Span = WHOLE) -> Iterator["ParquetBlock"]:
    """Blocks of the `wanted` columns, or of all. A `span` has the row groups whose middles are as far into the rows."""
    first_row, buffer = 0, 1 << (20 if isinstance(path, S3Path) else 16)  # for each column; there, a read is a request
    try:
        with open_input(path) as source:
            file = pq.ParquetFile(source, buffer_size=buffer, pre_buffer=False, page_checksum_verification=True)
            names, total = file.schema_arrow.names, file.metadata.num_rows
            check_column_count(len(names), str(path))
            if not total:
                return
            index = NameIndex(names)
            columns = list(dict.fromkeys(found for name in wanted or names for found in index.matching(name)))
            ends = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
            middles = (ends[:-1] + ends[1:]) / 2 / (total + 1) * source.size()
            groups = range(*np.searchsorted(middles, span))
            first_row = int(ends[groups.start])
            for batch in file.iter_batches(_block_rows(file.metadata), list(groups), columns or names[:1]):
                yield ParquetBlock(path, names, batch, first_row, source.size() * batch.num_rows // total)
                first_row += batch.num_rows
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"{path}, row {first_row + 1} or later: not Parquet, or damaged ({error})") from None


def _block_rows(metadata: pq.FileMetaData) -> int:
    """By the largest row group. Encoded values can be far smaller than in memory, so each counts 8 bytes at least."""
    group = max(map(metadata.row_group, range(metadata.num_row_groups)), key=lambda group: group.total_byte_size)
    chunks = map(group.column, range(group.num_columns))
    size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    return int(max(1, BLOCK_BYTES * group.num_rows // max(1, size)))


class ParquetBlock(Block):
    def __init__(self, path: Location, names: Sequence[str], batch: pa.RecordBatch, first_row: int, size: int) -> None:
        self.path, self.names, self.stored_bytes = path, names, size
        self._batch, self._first_row = batch, first_row

    def place(self, row: int) -> str:
        return f"{self.path}, row {self._first_row + row + 1}"

    def sample(self, rows: int) -> Cells:
        """A column of unreadable arrays stays binary here, so that it is a fault only if it is given a role."""
        head = ParquetBlock(self.path, self.names, self._batch[:rows], self._first_row, 0)
        sample: Cells = {}
        for name in (*filter(None, self.names), *self._partitions):
            try:
                sample |= head.read([name])
            except _BadArrayError:
                sample[name] = head._batch[name]
        return sample

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        return {name: self._column(name) for name in names} or {"": pa.nulls(self._batch.num_rows)}

    def _stored(self, name: str) -> pa.Array:
        return self._batch[name]

    def _column(self, name: str) -> pa.Array:
        cells = self._stored(name)
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if cells.type == pa.uuid():
            return pa.array([value and str(value) for value in cells.to_pylist()], pa.string())
        if cells.type in (pa.string(), pa.large_string()):  # Arrow trusts a Parquet file's text to be UTF-8
            try:
                cells.validate(full=True)
            except pa.ArrowInvalid:
                return cells.cast(pa.binary())
        if cells.type in (pa.binary(), pa.large_binary()) and cells.null_count < len(cells):
            is_array = cells.drop_null()[0].as_py().startswith((_NPY, _NPZ))
            return self._arrays(name, cells) if is_array else cells
        return cells

    def _arrays(self, name: str, cells: pa.Array) -> pa.Array:
        """Petastorm stores each cell of an array field as a NumPy file."""
        arrays = []
        try:
            for cell in cells.to_pylist():
                arrays.append(None if cell is None else _load_array(cell))
            kind = next((array.dtype for array in arrays if array is not None and len(array)), np.int64)
            return pa.array(arrays, pa.list_(pa.from_numpy_dtype(kind)))
        except (ValueError, EOFError, LookupError, MemoryError, BadZipFile, zlib.error, pa.ArrowException) as error:
            place = self.place(min(len(arrays), len(cells) - 1))
            raise _BadArrayError(f"{place}, column {name}: not an array of numbers or text ({error})") from None


def _load_array(content: bytes) -> NDArray[Any]:
    if content.startswith(_NPZ):
        with ZipFile(BytesIO(content)) as archive, archive.open(archive.infolist()[0]) as member:
            content = member.read(_MAX_ARRAY_BYTES)
    return np.lib.format.read_array(BytesIO(content), allow_pickle=False).ravel()
