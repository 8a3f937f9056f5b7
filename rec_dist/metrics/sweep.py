"""A pass over the rows of all ranks in order of slice and score, in which no rank holds the others' scores.

The order is cut into ranges of about equal size, which the ranks take in turns. Each sends a range's owner one tally
for each distinct score, so no tie is divided between ranges, and no tie, however large, swamps one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.ranks import Ranks
from rec_dist.metrics.estimates import Codes, Floats, Sample

RANGE_ROWS = 1 << 16  # small enough for a range's temporaries to stay in the cache
_SIGN = np.int32(-(2**31))


class Sweep:
    """Sorts once. Every rank must go through each pass to its end."""

    def __init__(self, logits: Floats, labels: NDArray[np.bool_], weights: Floats | None, sample: Sample) -> None:
        self.labels, self.weights, self.sample = labels, weights, sample
        self.keys, self.order = _sorted(_flipped((logits + np.float32(0)).view(np.int32)))  # -0.0 becomes 0.0
        if sample.slices is not None:
            slices, places = _sorted(sample.slices[self.order])
            self.keys, self.order = slices.astype(np.int64) << 32 | self.keys[places], self.order[places]
        self._bounds = self._range_bounds()
        sides = (~labels, labels)
        self.totals = np.array([sample.sums(side if weights is None else side * weights) for side in sides])

    def __iter__(self) -> Iterator["Ties"]:
        ranks = self.sample.ranks
        below = RunningSums(ranks)
        for first in range(0, len(self._bounds) - 1, ranks.size):
            yield Ties(self, self._bounds[first : first + ranks.size + 1], below)

    def _range_bounds(self) -> Codes:
        """Where each range starts among this rank's rows, from evenly spaced keys of all ranks."""
        ranks = self.sample.ranks
        rows = int(sum(ranks.gather(len(self.keys))))
        ranges = ranks.size * -(-rows // (ranks.size * RANGE_ROWS))
        stride = max(1, rows // max(1, ranges * 16 * ranks.size))
        spaced = np.sort(ranks.join_arrays(self.keys[::stride].astype(np.int64)))
        cuts = spaced[np.arange(1, ranges) * len(spaced) // max(1, ranges)].astype(self.keys.dtype)
        return np.r_[0, np.searchsorted(self.keys, cuts), len(self.keys)] if rows else np.zeros(1, int)


class Ties:
    """The distinct scores of one range, rising within each slice. Weights are [negatives' and positives', ties]."""

    def __init__(self, sweep: Sweep, bounds: Codes, below: "RunningSums") -> None:
        ranks, mine = sweep.sample.ranks, slice(bounds[0], bounds[-1])
        self._rows, keys = sweep.order[mine].astype(np.intp), sweep.keys[mine].astype(np.int64)
        starts, tallies = _runs(keys)
        self._cells = 2 * tallies + sweep.labels[self._rows]
        weights = None if sweep.weights is None else sweep.weights[self._rows]
        tallied = np.bincount(self._cells, weights, 2 * len(starts)).astype(float).reshape(-1, 2)
        self._route = ranks.route(np.diff(np.searchsorted(starts, bounds - bounds[0])))
        keys, tallied = self._route(keys[starts]), self._route(tallied)
        self._merged: Codes | slice = slice(None)
        if ranks.size > 1:
            keys, self._merged = np.unique(keys, return_inverse=True)
            tallied = np.array([np.bincount(self._merged, side, len(keys)) for side in tallied.T], float).T
        self._keys, self.weights = keys, np.ascontiguousarray(tallied.T)
        self.starts = np.flatnonzero(_is_first(keys >> 32))  # of each slice
        self.slices, self.lengths = keys[self.starts] >> 32, np.diff(self.starts, append=len(keys))
        self.below = below(self, self.weights) - self.weights
        self.totals = sweep.totals[:, self.slices].repeat(self.lengths, axis=1)

    @property
    def logits(self) -> Floats:
        flipped = self._keys.astype(np.int32)
        return (flipped ^ (~flipped >> 31 | _SIGN)).view(np.float32)

    def add_to(self, by_slice: Floats, values: Floats) -> None:
        by_slice[self.slices] += np.add.reduceat(values, self.starts)

    def tell_rows(self, by_row: Floats, to_negatives: Floats, to_positives: Floats) -> None:
        """Give each row the value for its tie and label, on whichever rank the row is."""
        answers = np.stack([to_negatives, to_positives], axis=1, dtype=by_row.dtype)[self._merged]
        by_row[self._rows] = self._route.back(answers).ravel()[self._cells]


class RunningSums:
    """Sums of two rows of values, from the start of each slice up to each tie, through all ranges so far."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks, self._slice, self._sums = ranks, -1.0, np.zeros(2)

    def __call__(self, ties: Ties, values: Floats) -> Floats:
        sums = np.cumsum(values, axis=1)
        if len(ties.starts) > 1:
            sums[:, ties.starts[1] :] -= sums[:, ties.starts[1:] - 1].repeat(ties.lengths[1:], axis=1)
        last = np.r_[ties.slices[-1], sums[:, -1]] if len(ties.slices) else np.full(3, -1.0)
        for rank, (last_slice, *last_sums) in enumerate(self._ranks.join_arrays(last[None])):
            if last_slice < 0:
                continue
            if rank == self._ranks.rank and ties.slices[0] == self._slice:
                sums[:, : ties.lengths[0]] += self._sums[:, None]
            self._slice, self._sums = last_slice, last_sums + self._sums * (last_slice == self._slice)
        return sums


def _flipped(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """A float's bits as a number that, without a sign, sorts as the float does."""
    return bits ^ (bits >> 31 | _SIGN)


def _sorted(keys: NDArray[Any]) -> tuple[Codes, Codes]:
    """32-bit keys in stable order, and where each was. Sorting both as one word is much faster than argsort."""
    words = np.empty((len(keys), 2), "<u4")
    words[:, 0], words[:, 1] = np.arange(len(keys), dtype=np.uint32), keys
    words.view("<u8").sort(axis=0)
    return words[:, 1], words[:, 0]


def _is_first(keys: Codes) -> NDArray[np.bool_]:
    return np.r_[True, keys[1:] != keys[:-1]][: len(keys)]


def _runs(keys: Codes) -> tuple[Codes, Codes]:
    """Where each run of equal keys starts, and each key's run."""
    first = _is_first(keys)
    return np.flatnonzero(first), np.cumsum(first) - 1
