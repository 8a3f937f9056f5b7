"""Shuffling more rows than fit in memory."""

from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from rec_dist.preparation.splits import Positions


class ShuffleFile:
    """Rows of int32 cells go in with their final positions, in any order, and come out bucket by bucket.

    A bucket is a run of positions, so its size is known: it has its own region of one file, filled front to back.
    """

    def __init__(self, path: Path, rows: int, cells: int, bucket_rows: int) -> None:
        self.buckets = -(-rows // bucket_rows)
        self._path, self._rows, self._bucket_rows = path, rows, bucket_rows
        self._width = cells + 1  # the last cell is the position within the bucket
        self._next_row = np.arange(self.buckets) * bucket_rows
        self._lock = Lock()
        path.touch()

    def put(self, columns: NDArray[np.int32], positions: Positions) -> None:
        """Store rows given as [cells, rows]."""
        buckets, within = np.divmod(positions, self._bucket_rows)
        order = np.argsort(buckets.astype(np.min_scalar_type(self.buckets)), kind="stable")
        records = np.empty((len(order), self._width), np.int32)
        records[:, :-1], records[:, -1] = columns.take(order, axis=1).T, within[order]
        counts = np.bincount(buckets, minlength=self.buckets)
        with self._lock:
            targets = self._next_row.copy()
            self._next_row += counts
        ends = np.cumsum(counts)
        with self._path.open("r+b") as file:
            for bucket in np.flatnonzero(counts):
                file.seek(targets[bucket] * records.strides[0])
                file.write(records[ends[bucket] - counts[bucket] : ends[bucket]].data)

    def take(self, bucket: int) -> tuple[NDArray[np.int32], Positions]:
        """A bucket's rows as [rows, cells and one more], and the order in which to read them."""
        first = bucket * self._bucket_rows
        rows = min(self._bucket_rows, self._rows - first)
        records = np.fromfile(self._path, np.int32, rows * self._width, offset=4 * first * self._width)
        records = records.reshape(rows, self._width)
        order = np.empty(rows, np.int64)
        order[records[:, -1]] = np.arange(rows)
        return records, order
