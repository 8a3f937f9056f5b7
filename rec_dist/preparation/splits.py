"""Where each input row goes: its place in the shuffled order, and its split."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.preparation.keys import Keys, mix, mixed

TRAIN, VALID, TEST, LEFT_OUT = range(4)
_FOLDS = 10

Positions = NDArray[np.int64]
Splits = NDArray[np.uint8]


class FewTimesError(UserError):
    pass


def shuffled_positions(first_row: int, count: int, total: int, seed: int) -> Positions:
    """Part of a seeded permutation of `total` rows, computed without holding the rest."""
    round_keys = np.random.SeedSequence(seed).generate_state(6, np.uint64)
    half_bits = max(1, -(-(total - 1).bit_length() // 2))
    return _feistel(first_row, count, np.uint64(total), np.uint64(half_bits), round_keys)


def split_at(cuts: NDArray[np.float64], keys: NDArray[np.int64 | np.float64]) -> Splits:
    """Validation starts at the first of two `cuts`, and test at the second."""
    return np.searchsorted(cuts, keys, side="right").astype(np.uint8)


def position_cuts(total: int, ratios: Sequence[float]) -> NDArray[np.float64]:
    return np.asarray(np.maximum(1, np.rint(np.cumsum(ratios)[:2] / sum(ratios) * total)))


def time_cuts(times: NDArray[np.float64], ratios: Sequence[float], instead: str = "random") -> NDArray[np.float64]:
    """As near to the ratios as equal times allow, with some rows in each split that has a share."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < np.count_nonzero(ratios):
        raise FewTimesError(f"too few different times ({len(distinct)}) to split by: pass --split {instead}")
    return np.append(distinct, np.inf)[_cuts_between(counts, ratios)]


def split_whole(keys: Keys, sizes: NDArray[np.integer], ratios: Sequence[float], seed: int, what: str) -> Splits:
    """Deal sessions or users, which have these keys and so many rows, to the splits at random."""
    present = np.flatnonzero(sizes)
    if len(present) < np.count_nonzero(ratios):
        raise UserError(f"too few different {what}s ({len(present)}) to split by: pass --split random")
    order = present[np.argsort(mixed(keys[present] ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)))]
    splits = np.zeros(len(keys), np.uint8)
    splits[order] = split_at(np.array(_cuts_between(sizes[order], ratios)), np.arange(len(order)))
    return splits


def _cuts_between(sizes: NDArray[np.integer], ratios: Sequence[float]) -> list[int]:
    """At which of some runs of rows, each to stay whole, validation and test start."""
    rows_before = np.append(0, np.cumsum(sizes))
    cuts, cut = [], 0
    for split, target in enumerate(position_cuts(rows_before[-1], ratios)):
        earliest, latest = cut + bool(ratios[split]), len(sizes) - np.count_nonzero(ratios[split + 1 :])
        cut = int(np.clip(np.abs(rows_before - target).argmin(), earliest, latest)) if ratios[split] else cut
        cuts.append(cut)
    return cuts


def split_by_folds(labels: NDArray[np.uint8], seed: int) -> Splits:
    """Test on the first and validate on the second of scikit-learn 0.19.1's ten stratified folds."""
    splits = np.full(len(labels), TRAIN, np.uint8)
    for label in (0, 1):
        members = labels == label
        count = int(members.sum())
        # That release seeds each class afresh, and fills a small class up to one row per fold.
        order = np.arange(max(count, _FOLDS), dtype=np.min_scalar_type(count + _FOLDS))
        np.random.RandomState(seed).shuffle(order)
        of_class = np.full(len(order), TRAIN, np.uint8)
        test, valid, *_ = np.array_split(order, _FOLDS)
        of_class[test], of_class[valid] = TEST, VALID
        splits[members] = of_class[:count]
    return splits


@njit(nogil=True, cache=True)
def _feistel(
    first_row: int, count: int, total: np.uint64, half_bits: np.uint64, round_keys: NDArray[np.uint64]
) -> Positions:
    """A Feistel network permutes a power of four; applied until the result is below `total`, it permutes those."""
    positions = np.empty(count, np.int64)
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    for row in range(count):
        position = np.uint64(first_row + row)
        while True:
            left, right = position >> half_bits, position & mask
            for key in round_keys:
                left, right = right, left ^ (mix(right ^ key) & mask)
            position = (left << half_bits) | right
            if position < total:
                break
        positions[row] = position
    return positions
