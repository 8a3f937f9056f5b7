"""Telling raw rows apart without keeping them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.schema import GROUP, SESSION, TIME, Source
from rec_dist.preparation.cells import is_list, list_lengths
from rec_dist.preparation.keys import Keys, keys_of, mix
from rec_dist.preparation.parsing import Rows


def raw_keys(rows: Rows, source: Source) -> dict[str, Keys]:
    """All that tells rows apart, but for the label."""
    keys = {name: cell_keys(column) for name, column in rows.features.items()}
    keys |= {SESSION: keys_of(rows.ids[source.session])} if source.session else {}
    keys |= {GROUP: rows.targets[GROUP].view(np.uint64)} if source.group else {}
    return keys | ({} if rows.times is None else {TIME: keys_of(pa.array(rows.times))})


def cell_keys(column: pa.Array | Keys) -> Keys:
    """A key for each row of tokens, of numbers, of keys, or of lists of those."""
    if isinstance(column, np.ndarray) or column.type == pa.uint64():
        return np.asarray(column)
    if is_list(column):
        return _list_keys(cell_keys(column.flatten()), list_lengths(column))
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
