"""Collecting a field's distinct values, and choosing its vocabulary among them."""

from threading import Lock

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import Codes, KeyIndex, Keys, keys_of


class ValueCounter:
    """Gives values provisional codes while files are read, and counts the codes once the split is known.

    Codes depend on which thread came first. The vocabulary does not: it follows from values and counts alone.
    """

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._values: list[pa.Array] = []
        self._counts = np.zeros(0, np.int64)
        self._lock = Lock()

    @property
    def keys(self) -> Keys:
        """By code."""
        return self._index.keys

    @property
    def counts(self) -> NDArray[np.int64]:
        """By code, once counting has begun."""
        return self._counts

    def code(self, values: pa.Array, keys: Keys | None = None) -> Codes:
        """Whoever has the values' `keys` already can pass them."""
        keys = keys_of(values) if keys is None else keys
        with self._lock:
            codes, new = self._index.add(keys)
            if len(new) or not self._values:
                self._values.append(values.take(new))
        return codes

    def count(self, codes: Codes) -> None:
        with self._lock:
            if not len(self._counts):
                self._counts = np.zeros(len(self._index.keys), np.int64)
            _count(self._counts, codes)

    def choose(self, min_count: int) -> tuple[Vocabulary, Codes]:
        """The values counted `min_count` times, most frequent first, and the final id of each code."""
        keys, counts = self._index.keys, self._counts[1:]
        kept = np.flatnonzero(counts >= min_count)
        kept = kept[np.lexsort((keys[1:][kept], -counts[kept]))]
        values = pa.chunked_array(self._values)
        if pa.types.is_string(values.type):
            values = values.cast(pa.large_string())  # a field's text can pass 2 GiB
        vocabulary = Vocabulary(values.take(kept).combine_chunks())
        return vocabulary, vocabulary.ids(keys)


@njit(nogil=True, cache=True)
def _count(counts: NDArray[np.int64], codes: Codes) -> None:
    for code in codes:  # np.add.at would hold the GIL
        counts[code] += 1
