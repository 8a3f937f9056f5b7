"""Collecting a field's distinct values, and choosing its vocabulary among them."""

from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.schema import MISSING_ID
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import ABSENT, Codes, KeyIndex, Keys, keys_of


class Counted(NamedTuple):
    """Distinct values."""

    values: pa.Array
    keys: Keys
    counts: NDArray[np.int64]

    def take(self, rows: NDArray[np.integer]) -> "Counted":
        return Counted(self.values.take(rows), self.keys[rows], self.counts[rows])

    def frequent(self, min_count: int) -> "Counted":
        return self.take(np.flatnonzero(self.counts >= min_count))

    def ranked(self) -> "Counted":
        """Most frequent first, in an order that follows from values and counts alone."""
        return self.take(np.lexsort((self.keys, -self.counts)))


def added_up(parts: Sequence[Counted]) -> Counted:
    first, *others = [part for part in parts if len(part.keys)] or parts[:1]
    if not others:
        return first
    values, keys, counts = zip(first, *others, strict=True)
    index = KeyIndex()
    codes, new = index.add(np.concatenate(keys))
    totals = np.bincount(codes, np.concatenate(counts)).astype(np.int64)
    return Counted(pa.concat_arrays(values).take(new), index.keys[1:], totals[1:])


class ValueCounter:
    """Gives values provisional codes while files are read, and counts the codes once the split is known.

    Codes depend on which thread came first. The vocabulary does not.
    """

    def __init__(self, kind: pa.DataType | None = None) -> None:
        """Of text, unless another `kind` is given."""
        self._index = KeyIndex()
        self._values = [pa.array([], kind or pa.large_string())]  # a field's text can pass 2 GiB
        self._counts = np.zeros(0, np.int64)
        self._lock = Lock()

    @property
    def keys(self) -> Keys:
        """By code."""
        return self._index.keys

    @property
    def counts(self) -> NDArray[np.int64]:
        """By code, once all values have theirs."""
        if not len(self._counts):
            self._counts = np.zeros(len(self.keys), np.int64)
        return self._counts

    def code(self, values: pa.Array, keys: Keys | None = None) -> Codes:
        """Whoever has the values' `keys` already can pass them."""
        keys = keys_of(values) if keys is None else keys
        with self._lock:
            codes, new = self._index.add(keys)
            if len(new):
                self._values.append(values.take(new))
        return codes

    def count(self, codes: Codes) -> None:
        with self._lock:
            _count(self.counts, codes)

    def counted(self, part: int = 0, parts: int = 1) -> Counted:
        """One part of the values. Which part a value is in follows from its key, and so is the same in all counters."""
        with self._lock:
            if len(self._values) > 1:
                self._values = [pa.concat_arrays([values.cast(self._values[0].type) for values in self._values])]
            whole = Counted(self._values[0], self.keys[1:], self.counts[1:])
        return whole.take(in_part(whole.keys, part, parts)) if parts > 1 else whole

    def final_ids(self, vocabulary: Keys) -> Codes:
        """By code."""
        ids, codes = np.full(len(self.keys), len(vocabulary) + 1, np.int32), self._index.find(vocabulary)
        known = np.flatnonzero(codes != ABSENT)
        ids[0], ids[codes[known]] = MISSING_ID, known + 1
        return ids

    def choose(self, min_count: int) -> tuple[Vocabulary, Codes]:
        """The values counted `min_count` times, most frequent first, and the final id of each code."""
        kept = self.counted().frequent(min_count).ranked()
        return Vocabulary(kept.values), self.final_ids(kept.keys)


def in_part(keys: Keys, part: int, parts: int) -> NDArray[np.int64]:
    """By the high bits, as a `KeyIndex` goes by the low ones."""
    return np.flatnonzero(((keys >> np.uint64(32)) * np.uint64(parts)) >> np.uint64(32) == part)


@njit(nogil=True, cache=True)
def _count(counts: NDArray[np.int64], codes: Codes) -> None:
    for code in codes:  # np.add.at would hold the GIL
        counts[code] += 1
