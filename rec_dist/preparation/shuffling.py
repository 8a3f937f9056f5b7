"""Shuffling more rows than fit in memory."""

from itertools import pairwise
from pathlib import Path
from threading import Lock

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.preparation.packing import Packed, Words
from rec_dist.preparation.splits import Positions, Splits

_TILE_ROWS = 64  # few enough to stay in the cache while each column takes its turn


class Bucket:
    """A run of positions, in memory."""

    def __init__(self, records: Words, entries: Words, lists: int) -> None:
        self._records, self._entries = records, entries
        self._lengths = slice(records.shape[1] - 1 - lists, -1)
        self._starts = _bounds(records[:, self._lengths].sum(1))
        self._order = np.empty(len(records), np.int64)
        self._order[records[:, -1] >> 2] = np.arange(len(records))
        self._splits = records[self._order, -1] & 3

    def rows_of(self, split: int) -> Positions:
        """In shuffled order."""
        return self._order[self._splits == split]

    def take(self, rows: Positions) -> Packed:
        cells = np.ascontiguousarray(self._records.take(rows, axis=0).T)
        lengths = cells[self._lengths]
        entries = np.empty(lengths.sum(), np.int32)
        _copy_entries(self._entries, self._starts[rows], entries, lengths, False)
        return Packed(cells[:-1], entries)


class Shuffler:
    """Rows go in with their final positions, in any order, and come out bucket by bucket.

    Each bucket has a file of fixed-width records, and one of their lists' entries, row after row. A record's last
    cell holds its position within the bucket and, in two bits, its split.
    """

    def __init__(self, folder: Path, rows: int, columns: int, lists: int, bucket_rows: int) -> None:
        self.buckets = -(-rows // bucket_rows)
        self._folder, self._columns, self._lists, self._bucket_rows = folder, columns, lists, bucket_rows
        self._locks = [Lock() for _ in range(self.buckets)]

    def put(self, packed: Packed, positions: Positions, splits: Splits) -> None:
        buckets, within = np.divmod(positions, self._bucket_rows)
        order = np.argsort(buckets.astype(np.min_scalar_type(self.buckets)), kind="stable")
        records = np.empty((len(order), self._columns + 1), np.int32)
        records[:, :-1], records[:, -1] = packed.cells.take(order, axis=1).T, (within << 2 | splits)[order]
        lengths = packed.cells[self._columns - self._lists :]
        bounds, starts, entries = _bounds(lengths.sum(0)[order]), np.empty_like(order), np.empty_like(packed.entries)
        starts[order] = bounds[:-1]
        _copy_entries(entries, starts, packed.entries, lengths, True)
        for bucket, (first, last) in enumerate(pairwise(_bounds(np.bincount(buckets)))):
            parts = (records[first:last], entries[bounds[first] : bounds[last]]) if first < last else ()
            with self._locks[bucket]:
                for path, words in zip(self._paths(bucket), parts, strict=False):
                    with path.open("ab") as file:
                        file.write(words.data)

    def take(self, bucket: int) -> Bucket:
        """Once for each bucket, which then frees its space."""
        records, *entries = (np.fromfile(path, np.int32) for path in self._paths(bucket))
        for path in self._paths(bucket):
            path.unlink()
        return Bucket(records.reshape(-1, self._columns + 1), entries[0] if entries else records[:0], self._lists)

    def _paths(self, bucket: int) -> list[Path]:
        return [self._folder / f"{bucket}.{kind}" for kind in ("records", "entries")[: 1 + bool(self._lists)]]


def _bounds(lengths: NDArray[np.integer]) -> Positions:
    return np.concatenate([[0], np.cumsum(lengths)])


@njit(nogil=True, cache=True)
def _copy_entries(by_row: Words, row_starts: Positions, by_column: Words, lengths: Words, to_rows: bool) -> None:
    """Copy lists of `lengths` [columns, rows] from one order to the other."""
    in_column, in_row = np.cumsum(lengths.sum(1)) - lengths.sum(1), row_starts.copy()
    for first in range(0, len(in_row), _TILE_ROWS):
        for column, at in enumerate(in_column):
            for row in range(first, min(first + _TILE_ROWS, len(in_row))):
                for word in range(in_row[row], in_row[row] + lengths[column, row]):
                    if to_rows:
                        by_row[word] = by_column[at]
                    else:
                        by_column[at] = by_row[word]
                    at += 1
                in_row[row] += lengths[column, row]
            in_column[column] = at
