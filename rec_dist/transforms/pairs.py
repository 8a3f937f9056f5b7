"""Poly2's features: each pair of a row's ids, hashed into one table."""

import threading
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.kernels import compile_kernel, use_threads
from rec_dist.core.schema import Field, Schema
from rec_dist.data.entries import Pooling, entries_of
from rec_dist.data.shards import Columns
from rec_dist.transforms.base import Transform

MAX_BATCH_PAIRS = 1 << 27
_ONE_AT_A_TIME = threading.Lock()  # without OpenMP, numba aborts if two threads start a parallel kernel


class HashedPairs(Transform):
    def __init__(self, schema: Schema, buckets: int, pooling: Pooling, threads: Callable[[], int] = lambda: 1) -> None:
        if sum(field.size for field in schema.embedded) > 2**31:
            raise UserError("poly2 can pair 2^31 ids at most: prepare with a higher --min-count")
        self._pairs = Field(name="__pairs__", kind="category", size=buckets, hashed=True, multi=True, valued=True)
        self._sources, self._pooling = schema.embedded, pooling
        self._offsets = list(accumulate((field.first_size or field.size for field in self._sources), initial=0))
        self._threads = threads
        super().__init__(schema, [*schema.fields, self._pairs])

    def __call__(self, columns: Columns) -> Columns:
        parts = [entries_of(field, columns, self._pooling) for field in self._sources]
        lengths = np.array([entries.lengths for entries in parts])
        counts = lengths.sum(0)
        bounds = np.concatenate([[0], np.cumsum(counts * (counts - 1) // 2)])
        if bounds[-1] > MAX_BATCH_PAIRS:
            raise UserError(
                f"poly2 pairs all ids of a row, and {len(counts):,} rows of up to {counts.max():,} ids make more than "
                f"{MAX_BATCH_PAIRS:,} pairs: leave out the longest lists, or choose another model"
            )
        order = _row_by_row(lengths) if any(field.multi for field in self._sources) else None

        def by_row(fields: list[NDArray[Any]]) -> NDArray[Any]:
            return np.array(fields).T.ravel() if order is None else np.concatenate(fields)[order]

        ids = by_row([self._numbers(n, part.ids) for n, part in enumerate(parts)]).astype(np.uint64)
        scaled = any(entries.stored_scales is not None for entries in parts)
        scales = by_row([entries.scales for entries in parts]) if scaled else np.zeros(0, np.float32)
        starts = np.cumsum(counts) - counts
        with _ONE_AT_A_TIME:
            use_threads(self._threads())
            pairs, products = _pair_up(ids, scales, starts, counts, bounds, np.uint64(self._pairs.size))
        offsets = pa.array(bounds.astype(np.int32))
        return columns | {
            self._pairs.name: pa.ListArray.from_arrays(offsets, pairs),
            self._pairs.values_column: pa.ListArray.from_arrays(offsets, products) if len(scales) else None,
        }

    def _numbers(self, place: int, ids: NDArray[np.int32]) -> NDArray[np.integer]:
        """Distinct over all fields. They stay as they are when vocabularies are extended, and so do the pairs'."""
        field, offset = self._sources[place], self._offsets[place]
        if not field.first_size:
            return ids + offset
        unseen = field.first_size - 1
        appended = self._offsets[-1] + (ids.astype(np.int64) - unseen) * len(self._sources) + place
        return np.where(ids == field.size - 1, unseen + offset, np.where(ids < unseen, ids + offset, appended))


@numba.njit(cache=True)
def _row_by_row(lengths: NDArray[np.int32]) -> NDArray[np.int64]:
    """The order that takes entries from field after field to row after row."""
    ends = np.cumsum(lengths).reshape(lengths.shape)
    order, count = np.empty(ends[-1, -1], np.int64), 0
    for row in range(lengths.shape[1]):
        for field in range(len(lengths)):
            for entry in range(ends[field, row] - lengths[field, row], ends[field, row]):
                order[count] = entry
                count += 1
    return order


@compile_kernel
def _pair_up(
    ids: NDArray[np.uint64],
    scales: NDArray[np.float32],
    starts: NDArray[np.int64],
    counts: NDArray[np.int64],
    bounds: NDArray[np.int64],
    buckets: np.uint64,
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Cantor's number of each ordered pair, modulo `buckets`, and the product of its scales if there are any."""
    pairs, products = np.empty(bounds[-1], np.int32), np.empty(bounds[-1] if len(scales) else 0, np.float32)
    one = np.uint64(1)
    power_of_two = buckets & (buckets - one) == 0
    for row in numba.prange(len(counts)):
        at, stop = np.uint64(bounds[row]), np.uint64(starts[row] + counts[row])
        for first in range(np.uint64(starts[row]), stop):
            for n in range(stop - first - one):
                i, j = ids[first], ids[first + one + n]
                number = ((i + j) * (i + j + one) >> one) + max(i, j)
                pairs[at + n] = number & (buckets - one) if power_of_two else number % buckets
                if len(scales):
                    products[at + n] = scales[first] * scales[first + one + n]
            at += stop - first - one
    return pairs, products
