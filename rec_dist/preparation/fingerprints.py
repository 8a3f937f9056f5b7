"""Telling raw rows apart without keeping them, and how often different events would look the same."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.schema import GROUP, SESSION, TIME, Source
from rec_dist.preparation.cells import is_list, list_lengths
from rec_dist.preparation.keys import Keys, keys_of, mix, mixed
from rec_dist.preparation.parsing import Rows

_SAMPLE_ROWS = 2048
_MOST_COLUMNS = 32  # leaving the others out can only raise the chance of a repeat
_LEAST_PAIRS = 10
_NEGLIGIBLE = 1e-9  # the chance that a row has any twin


def raw_keys(rows: Rows, source: Source) -> dict[str, Keys]:
    """All that tells rows apart, but for the label."""
    keys = {name: _cell_keys(column) for name, column in rows.features.items()}
    keys |= {SESSION: keys_of(rows.ids[source.session])} if source.session else {}
    keys |= {GROUP: rows.targets[GROUP].view(np.uint64)} if source.group else {}
    return keys | ({} if rows.times is None else {TIME: keys_of(pa.array(rows.times))})


def _cell_keys(column: pa.Array) -> Keys:
    """A key for each row of tokens, of numbers, or of lists of either."""
    if is_list(column):
        return _list_keys(_cell_keys(column.flatten()), list_lengths(column))
    if pa.types.is_floating(column.type):  # the same whichever precision a file has
        return np.asarray(column, np.float32).view(np.uint32).astype(np.uint64)
    return keys_of(column)


def fingerprints(columns: Sequence[Keys]) -> Keys:
    prints = np.ones(len(columns[0]), np.uint64)
    for keys in columns:
        _absorb(prints, keys)
    return prints


def with_labels(prints: Keys, labels: NDArray[np.int32]) -> NDArray[np.int64]:
    """Fingerprints as they are stored."""
    return prints.view(np.int64) << 1 | labels


class RowSample:
    """The keys of a uniform sample of the rows, whichever blocks those come in: the rows of the lowest random ranks."""

    def __init__(self) -> None:
        self._ranks = np.zeros(0, np.uint64)
        self._keys: list[Keys] = []  # each [columns, rows]
        self._limit, self._seen = np.uint64(2**64 - 1), 0

    def add(self, columns: Sequence[Keys]) -> None:
        ranks = mixed(np.arange(self._seen, self._seen + len(columns[0])))
        self._seen += len(ranks)
        rows = np.flatnonzero(ranks < self._limit)
        rows = rows[np.argsort(ranks[rows])[:_SAMPLE_ROWS]]
        self._ranks = np.append(self._ranks, ranks[rows])
        self._keys.append(np.stack([column.take(rows) for column in columns]))
        if len(self._ranks) >= 2 * _SAMPLE_ROWS:
            self._trim()

    def _trim(self) -> Keys:
        kept = np.argsort(self._ranks)[:_SAMPLE_ROWS]
        self._ranks, self._keys = self._ranks[kept], [np.concatenate(self._keys, axis=1).take(kept, axis=1)]
        self._limit = self._ranks[-1]
        return self._keys[0]

    def repeat_chance(self) -> float:
        """The chance that two rows agree in all columns, if neither is a copy of the other.

        It is the product of each column's chance to agree, given that the column which foretells it best does: an
        item's category adds nothing to the item. Rows that agree throughout may be copies, and so foretell nothing.
        """
        columns = self._trim()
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
            if chance * self._seen < _NEGLIGIBLE:
                break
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
        prints[row] = mix(prints[row] ^ keys[row])


@njit(nogil=True, cache=True)
def _list_keys(entries: Keys, lengths: NDArray[np.integer]) -> Keys:
    keys, at = np.ones(len(lengths), np.uint64), 0
    for row, length in enumerate(lengths):
        for entry in entries[at : at + length]:
            keys[row] = mix(keys[row] ^ entry)
        at += length
    return keys
