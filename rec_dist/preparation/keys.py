"""64-bit keys for raw values, and a hash table over them. Keys are the same in every process and release."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Codes = NDArray[np.int32]

MISSING_KEY = np.uint64(0)
ABSENT = -1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@njit(nogil=True, cache=True, inline="always")
def mix(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function: a bijection in which every input bit reaches every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@njit(nogil=True, cache=True)
def mixed(numbers: NDArray[np.integer]) -> Keys:
    keys = np.empty(len(numbers), np.uint64)
    for n in range(len(keys)):
        keys[n] = mix(np.uint64(numbers[n]))
    return keys


@njit(nogil=True, cache=True)
def draw_below(bound: int, keys: Keys, counters: Keys) -> NDArray[np.int64]:
    """For each key and counter, a uniform integer that follows from those two alone."""
    drawn = np.empty(len(keys), np.int64)
    for n in range(len(keys)):
        drawn[n] = mix(mix(keys[n] + _GOLDEN) + counters[n] * _GOLDEN) % np.uint64(bound)
    return drawn


def keys_of(values: pa.Array) -> Keys:
    """Keys of strings or of integral floats. The empty string and NaN are missing."""
    if pa.types.is_floating(values.type):
        return _number_keys(values.to_numpy())
    _, offsets, text = values.buffers()
    width = np.int64 if pa.types.is_large_string(values.type) else np.int32
    bounds = np.frombuffer(offsets, width)[values.offset : values.offset + len(values) + 1]
    return _text_keys(np.frombuffer(text or b"", np.uint8), bounds)


class KeyIndex:
    """Numbers distinct keys in order of arrival, from 1. The missing key has code 0."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)
        self._slots = np.zeros(0, np.int32)
        self._count = 0
        self.add(np.array([MISSING_KEY]))

    @property
    def keys(self) -> Keys:
        return self._keys[: self._count]

    def add(self, keys: Keys) -> tuple[Codes, NDArray[np.int64]]:
        """Each key's code, and the positions in `keys` that brought a new one."""
        if self._count + len(keys) > len(self._keys):
            known, capacity = self.keys, 1 << (self._count + len(keys) - 1).bit_length()
            self._keys, self._slots = np.empty(capacity, np.uint64), np.full(2 * capacity, ABSENT, np.int32)
            _add(self._slots, self._keys, 0, known)
        codes, new = _add(self._slots, self._keys, self._count, keys)
        self._count += len(new)
        return codes, new

    def find(self, keys: Keys) -> Codes:
        """Each key's code, or `ABSENT`."""
        return _find(self._slots, self._keys, keys)


class KeyIndexes:
    """Indexes that take no more keys, moved into one piece of memory so that one call can search several."""

    def __init__(self, indexes: Sequence[KeyIndex]) -> None:
        self._slots = np.concatenate([np.zeros(0, np.int32), *(index._slots for index in indexes)])
        self._keys = np.concatenate([np.zeros(0, np.uint64), *(index.keys for index in indexes)])
        self._ends = np.cumsum([(0, 0), *((len(index._slots), len(index.keys)) for index in indexes)], axis=0)
        for index, (slots, keys), (last_slot, last_key) in zip(indexes, self._ends, self._ends[1:], strict=False):
            index._slots, index._keys = self._slots[slots:last_slot], self._keys[keys:last_key]

    def find(self, numbers: NDArray[np.int64], keys: Keys) -> Codes:
        """Equal runs of `keys`, each in the index of that number. An absent key gets the code after the last."""
        return _find_in_each(self._slots, self._keys, self._ends, numbers, keys)


@njit(nogil=True, cache=True, inline="always")
def _word(text: NDArray[np.uint8], start: int, length: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(length):
        word |= np.uint64(text[np.uint64(start + byte)]) << np.uint64(8 * byte)
    return word


@njit(nogil=True, cache=True)
def _text_keys(text: NDArray[np.uint8], bounds: NDArray[np.integer]) -> Keys:
    keys = np.empty(len(bounds) - 1, np.uint64)
    for row in range(len(keys)):
        start, stop = bounds[row], bounds[row + 1]
        key = np.uint64(stop - start) * _GOLDEN
        while stop - start >= 8:
            key = mix(key ^ _word(text, start, 8))
            start += 8
        if start < stop:
            key = mix(key ^ _word(text, start, stop - start))
        keys[row] = key
    return keys


@njit(nogil=True, cache=True)
def _number_keys(numbers: NDArray[np.float64]) -> Keys:
    bits = numbers.view(np.uint64)
    keys = np.empty(len(numbers), np.uint64)
    for row in range(len(keys)):
        keys[row] = MISSING_KEY if np.isnan(numbers[row]) else mix(bits[row] ^ _GOLDEN)
    return keys


@njit(nogil=True, cache=True, inline="always")
def _probe(slots: Codes, known: Keys, key: np.uint64) -> np.uint64:
    """The slot that holds `key`, or the free one where it belongs. At most half the slots are in use."""
    mask = np.uint64(len(slots) - 1)
    slot = key & mask
    while slots[slot] != ABSENT and known[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@njit(nogil=True, cache=True)
def _add(slots: Codes, known: Keys, count: int, keys: Keys) -> tuple[Codes, NDArray[np.int64]]:
    codes, new, added = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        slot = _probe(slots, known, keys[row])
        if slots[slot] == ABSENT:
            slots[slot], known[count + added], new[added] = count + added, keys[row], row
            added += 1
        codes[row] = slots[slot]
    return codes, new[:added]


@njit(nogil=True, cache=True)
def _find(slots: Codes, known: Keys, keys: Keys) -> Codes:
    codes = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        codes[row] = slots[_probe(slots, known, keys[row])]
    return codes


@njit(nogil=True, cache=True)
def _find_in_each(slots: Codes, known: Keys, ends: NDArray[np.int64], numbers: NDArray[np.int64], keys: Keys) -> Codes:
    codes, rows = np.empty(len(keys), np.int32), len(keys) // len(numbers)
    for run, n in enumerate(numbers):
        own_slots, own_keys = slots[ends[n, 0] : ends[n + 1, 0]], known[ends[n, 1] : ends[n + 1, 1]]
        for at in range(run * rows, (run + 1) * rows):
            code = own_slots[_probe(own_slots, own_keys, keys[at])]
            codes[at] = len(own_keys) if code == ABSENT else code
    return codes
