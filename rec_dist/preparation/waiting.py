"""The counts of values that have no id yet, which carry over to the next day's data."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import Field, Shard
from rec_dist.core.storage import Location
from rec_dist.data.histories import read_table, write_table
from rec_dist.data.vocabularies import file_name
from rec_dist.preparation.keys import Keys

_FOLDER = "counts"
WAITING_FILES = f"{_FOLDER}/*.parquet"
MOST_ABSENCES = 30


class Waiting(NamedTuple):
    """Keys are enough, as a value gets its id only on a day that brings its text."""

    keys: Keys = np.zeros(0, np.uint64)
    counts: NDArray[np.int32] = np.zeros(0, np.int32)
    absences: NDArray[np.uint8] = np.zeros(0, np.uint8)  # preparations since it was last counted

    @classmethod
    def fresh(cls, keys: Keys, counts: NDArray[np.integer]) -> Self:
        return cls(keys, np.minimum(counts, 2**31 - 1).astype(np.int32), np.zeros(len(keys), np.uint8))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def load(cls, folder: Location, stored: Shard) -> Self:
        return cls(*(column.to_numpy() for column in read_table(folder, stored).columns))

    def save(self, folder: Location, field: Field) -> Shard | None:
        if not len(self.keys):
            return None
        table = pa.table(list(self.take(np.argsort(self.keys))), names=["key", "count", "absences"])
        return write_table(folder, f"{_FOLDER}/{file_name(field)}", table)

    def take(self, rows: NDArray[np.integer | np.bool_]) -> "Waiting":
        return Waiting(self.keys[rows], self.counts[rows], self.absences[rows])

    def aged(self) -> "Waiting":
        return self._replace(absences=self.absences + np.uint8(1)).take(self.absences < MOST_ABSENCES)

    def bounded(self, most: int) -> "Waiting":
        """The most frequent, then the most recent, then by key: the same whichever parts were bounded before."""
        if len(self.keys) <= most:
            return self
        counts, recency = np.minimum(self.counts, 2**16 - 1), MOST_ABSENCES - self.absences
        ranks = counts.astype(np.uint64) << 48 | recency.astype(np.uint64) << 43 | self.keys & np.uint64(2**43 - 1)
        return self.take(ranks > np.partition(ranks, -most - 1)[-most - 1])
