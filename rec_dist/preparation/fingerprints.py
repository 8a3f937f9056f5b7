"""Telling raw rows apart without keeping them, and how often different events would look the same."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.preparation.cells import is_list, list_lengths
from rec_dist.preparation.keys import Keys, keys_of, mix, mixed

_SAMPLE_ROWS = 2048
_MOST_COLUMNS = 32  # leaving the others out can only raise the chance of a repeat
_LEAST_PAIRS = 10


def cell_keys(column: pa.Array) -> Keys:
    """A key for each row of tokens, of numbers, or of lists of either."""
    if is_list(column):
        return _list_keys(cell_keys(column.flatten()), list_lengths(column))
    if pa.types.is_floating(column.type):  # the same whichever precision a file has
        column = pa.array(np.asarray(column, np.float32).astype(np.float64))
    return keys_of(column)


def fingerprints(columns: Sequence[Keys]) -> Keys:
    prints = np.zeros(len(columns[0]), np.uint64)
    for keys in columns:
        _absorb(prints, keys)
    return prints


def with_labels(prints: Keys, labels: NDArray[np.int32]) -> NDArray[np.int64]:
    """Fingerprints as they are stored."""
    return prints.view(np.int64) << 1 | labels


class RowSample:
    """The keys of a uniform sample of the rows, whichever blocks those come in."""

    def __init__(self) -> None:
        self._ranks = np.zeros(0, np.uint64)
        self._keys: list[Keys] = []
        self._seen = 0

    def add(self, columns: Sequence[Keys]) -> None:
        ranks = mixed(self._seen + np.arange(len(columns[0])))
        self._seen += len(ranks)
        full = len(self._ranks) == _SAMPLE_ROWS
        rows = np.flatnonzero(ranks < self._ranks.max()) if full else np.argsort(ranks)[:_SAMPLE_ROWS]
        if len(rows):
            ranks = np.append(self._ranks, ranks[rows])
            kept = np.argsort(ranks)[:_SAMPLE_ROWS]
            keys = np.concatenate([*self._keys, np.stack([column[rows] for column in columns], axis=1)])
            self._ranks, self._keys = ranks[kept], [keys[kept]]

    def repeat_chance(self) -> float:
        """The chance that two rows agree in all columns, if neither is a copy of the other.

        It is the product of each column's chance to agree, given that the column which foretells it best does: an
        item's category adds nothing to the item. Rows that agree throughout may be copies, and so foretell nothing.
        """
        columns = np.ascontiguousarray(self._keys[0].T)
        pairs, identical = len(self._ranks) * (len(self._ranks) - 1) // 2, _equal_pairs(fingerprints(list(columns)))
        agreeing = np.array([_equal_pairs(keys) for keys in columns])
        chance, order = 1.0, np.argsort(agreeing, kind="stable")[:_MOST_COLUMNS]
        for place, column in enumerate(order):
            given = [
                (_equal_pairs(fingerprints([columns[other], columns[column]])) - identical) / others
                for other in order[:place]
                if (others := agreeing[other] - identical) >= _LEAST_PAIRS
            ]
            chance *= max([(agreeing[column] + 1) / (pairs + 1), *given])
        return float(chance)


def _equal_pairs(keys: Keys) -> int:
    return int(_pairs_in_runs(np.sort(keys)))


@njit(nogil=True, cache=True)
def _pairs_in_runs(keys: Keys) -> int:
    pairs = run = 0
    for row in range(1, len(keys)):
        run = (run + 1) * (keys[row] == keys[row - 1])
        pairs += run
    return pairs


@njit(nogil=True, cache=True)
def _absorb(prints: Keys, keys: Keys) -> None:
    for row in range(len(prints)):
        prints[row] = mix(prints[row] + np.uint64(1)) ^ keys[row]


@njit(nogil=True, cache=True)
def _list_keys(entries: Keys, lengths: NDArray[np.integer]) -> Keys:
    keys, at = np.zeros(len(lengths), np.uint64), 0
    for row, length in enumerate(lengths):
        for entry in entries[at : at + length]:
            keys[row] = mix(keys[row] + np.uint64(1)) ^ entry
        at += length
    return keys
