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
LEAST_APPENDED_ROWS = 64  # to each bucket on average, or the appends would grow as the square of the rows


class Bucket:
    """One rank's rows of a run of positions, in memory."""

    def __init__(self, records: Words, entries: Words, lists: int) -> None:
        self._records, self._entries = records, entries
        self._lengths = slice(records.shape[1] - 1 - lists, -1)
        self._starts = _bounds(records[:, self._lengths].sum(1))
        self.places = records[:, -1].copy()  # these sort as the positions do
        slots = np.full((self.places.max(initial=0) >> 2) + 1, -1, np.int64)
        slots[self.places >> 2] = np.arange(len(records))
        self._order = slots[slots >= 0]
        self._splits = self.places[self._order] & 3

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
        self._folder, self._columns, self._lists, self._bucket_rows = folder, columns, lists, bucket_rows
        self._locks = [Lock() for _ in range(0, rows, bucket_rows)]
        self._waiting: list[tuple[Packed, Positions, Splits]] = []
        self._waiting_lock = Lock()

    def put(self, packed: Packed, positions: Positions, splits: Splits) -> None:
        with self._waiting_lock:
            self._waiting.append((packed, positions, splits))
        self.flush(LEAST_APPENDED_ROWS * len(self._locks))

    def flush(self, least_rows: int = 1) -> None:
        """Write the rows that wait, if there are so many. Call it after the last `put`."""
        with self._waiting_lock:
            if sum(len(positions) for _, positions, _ in self._waiting) < max(1, least_rows):
                return
            (parts, positions, splits), self._waiting = zip(*self._waiting, strict=True), []
        self._append(Packed.joined(parts, self._lists), np.concatenate(positions), np.concatenate(splits))

    def _append(self, packed: Packed, positions: Positions, splits: Splits) -> None:
        buckets, within = np.divmod(positions, self._bucket_rows)
        order = np.argsort(buckets.astype(np.min_scalar_type(len(self._locks))), kind="stable")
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
        records, *entries = map(_take_words, self._paths(bucket))
        return Bucket(records.reshape(-1, self._columns + 1), entries[0] if entries else records[:0], self._lists)

    def _paths(self, bucket: int) -> list[Path]:
        return [self._folder / f"{bucket}.{kind}" for kind in ("records", "entries")[: 1 + bool(self._lists)]]


def _take_words(path: Path) -> Words:
    if not path.exists():  # other ranks have all of the bucket's rows
        return np.zeros(0, np.int32)
    words = np.fromfile(path, np.int32)
    path.unlink()
    return words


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
