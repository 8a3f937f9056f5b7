"""Any kind of embedded field as the same thing: ids, each with the number that scales its row."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from rec_dist.core.schema import MISSING_ID, Field
from rec_dist.data.shards import Columns

Pooling = Literal["sum", "mean"]


class Entries(NamedTuple):
    ids: NDArray[np.int32]
    stored_scales: NDArray[np.float32] | None = None  # None if all are 1
    stored_lengths: NDArray[np.int32] | None = None  # None if each row has one id

    @property
    def scales(self) -> NDArray[np.float32]:
        return np.ones(len(self.ids), np.float32) if self.stored_scales is None else self.stored_scales

    @property
    def lengths(self) -> NDArray[np.int32]:
        return np.ones(len(self.ids), np.int32) if self.stored_lengths is None else self.stored_lengths

    @property
    def rows(self) -> NDArray[np.int32]:
        """The row of the batch that each id is in."""
        return np.arange(len(self.lengths), dtype=np.int32).repeat(self.lengths)


def runs(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """The ranges from each start, joined."""
    return np.asarray((starts - np.cumsum(lengths) + lengths).repeat(lengths) + np.arange(lengths.sum()), np.int64)


def as_lists(lengths: NDArray[np.integer], entries: ArrayLike) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(offsets, entries)


def entries_of(field: Field, columns: Columns, pooling: Pooling = "sum") -> Entries:
    column = columns[field.name]
    if field.kind == "vector":
        return Entries(np.zeros(len(column), np.int32), column)
    if not field.multi:
        return Entries(column, (column != MISSING_ID).astype(np.float32) if field.missing == "zero_vector" else None)
    ids, lengths = column.flatten().to_numpy(), np.diff(column.offsets.to_numpy())
    if field.valued:
        values = columns[field.values_column]
        return Entries(ids, None if values is None else values.flatten().to_numpy(), lengths)
    return Entries(ids, 1 / lengths.repeat(lengths).astype(np.float32) if pooling == "mean" else None, lengths)
