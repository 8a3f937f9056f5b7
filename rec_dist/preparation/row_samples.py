"""A uniform sample of each input's rows, as keys: how varied they are, and whether two splits hold the same."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from rec_dist.core.schema import GROUP, ROW, SESSION, TIME, Field, Source
from rec_dist.data.shards import Columns, taken
from rec_dist.preparation.fingerprints import cell_keys, fingerprints
from rec_dist.preparation.keys import Keys, mixed
from rec_dist.preparation.splits import TRAIN, Splits

_SAMPLE_ROWS = 2048
_MOST_COLUMNS = 32  # leaving the others out can only raise the chance of a repeat
_LEAST_PAIRS = 10
_NEGLIGIBLE = 1e-9  # the chance that a row has any twin
_SPLIT, _ORIGIN = "__split__", "__origin__"
_ABOUT_ROWS = (ROW, _SPLIT, _ORIGIN)


def sample_of(columns: Columns, splits: Splits, origin: int, total: int) -> list[Columns]:
    """Any of these rows, of an input of `total`, that are in the sample. That follows from their numbers alone."""
    rows = np.flatnonzero(mixed(columns[ROW]) <= np.uint64(min(2**64 - 1, 2**64 * _SAMPLE_ROWS // total)))
    return [taken(columns, rows) | {_SPLIT: splits[rows], _ORIGIN: np.full(len(rows), origin)}] if len(rows) else []


def sample_keys(columns: Columns, fields: Columns, source: Source) -> Columns:
    """Of sampled rows, whose `fields` hold keys or lists of them."""
    others = {SESSION: source.session, GROUP: source.group, TIME: source.time}
    keys = {name: cell_keys(column) for name, column in fields.items()}
    keys |= {
        name: columns[name].view(f"u{columns[name].itemsize}").astype(np.uint64) for name in others if others[name]
    }
    return keys | {name: columns[name] for name in _ABOUT_ROWS}


def column_digests(sample: Columns, fields: Sequence[Field], split: int) -> dict[str, str]:
    """For the raw columns whose keys do not depend on the settings."""
    rows = taken(sample, np.flatnonzero(sample[_SPLIT] == split))
    return {
        field.raw_column + "[]" * field.multi: f"{fingerprints([rows[field.name], mixed(rows[ROW])]).sum():016x}"
        for field in fields
        if field.kind == "category" and field.has_vocabulary and field.part is None and len(rows[ROW])
    }


def repeat_chance(sample: Columns, total: int) -> float:
    """The chance that two of `total` rows agree in all columns, if neither is a copy of the other.

    It is the product of each column's chance to agree, given that the column which foretells it best does: an
    item's category adds nothing to the item. Rows that agree throughout may be copies, and so foretell nothing.
    """
    columns = [keys[sample[_ORIGIN] == TRAIN] for name, keys in sample.items() if name not in _ABOUT_ROWS]
    pairs, identical = len(columns[0]) * (len(columns[0]) - 1) // 2, _equal_pairs(fingerprints(columns))
    agreeing = np.array([_equal_pairs(keys) for keys in columns])
    chance, order = 1.0, np.argsort(agreeing, kind="stable")[:_MOST_COLUMNS]
    for place, column in enumerate(order):
        given = [
            (_equal_pairs(fingerprints([columns[other], columns[column]])) - identical) / others
            for other in order[:place]
            if (others := agreeing[other] - identical) >= _LEAST_PAIRS
        ]
        chance *= max([(agreeing[column] + 1) / (pairs + 1), *given])
        if chance * total < _NEGLIGIBLE:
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
