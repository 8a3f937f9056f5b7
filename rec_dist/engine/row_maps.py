"""Where the rows of an earlier run's table lie in a later run's."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rec_dist.data.entries import runs
from rec_dist.data.histories import Ints

DROPPED = -1


class RowMap(NamedTuple):
    """Runs of rows that move together, by their first earlier row. An extended vocabulary takes only two."""

    sources: Ints
    targets: Ints
    lengths: Ints

    @classmethod
    def of(cls, targets: NDArray[np.integer]) -> Self:
        """From each earlier row's new place, or `DROPPED`."""
        kept = np.flatnonzero(targets != DROPPED)
        firsts = np.flatnonzero((np.diff(kept, prepend=-2) != 1) | (np.diff(targets[kept], prepend=-2) != 1))
        return cls(kept[firsts], targets[kept[firsts]].astype(np.int64), np.diff(firsts, append=len(kept)))

    @classmethod
    def unchanged(cls, rows: int) -> Self:
        return cls(np.array([0]), np.array([0]), np.array([rows]))

    @classmethod
    def stacked(cls, maps: Sequence[Self], source_starts: Sequence[int], target_starts: Sequence[int]) -> Self:
        """For tables that lie one after another."""
        parts = zip(maps, source_starts, target_starts, strict=False)
        moved = [(part.sources + source, part.targets + target, part.lengths) for part, source, target in parts]
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    @property
    def rows(self) -> int:
        return int(self.lengths.sum())

    def reaches(self, first: int, count: int) -> int:
        """How many of these later rows have an earlier one."""
        return int(np.diff(np.clip([self.targets, self.targets + self.lengths], first, first + count), axis=0).sum())

    def overlap(self, source: int, source_rows: int, target: int, target_rows: int) -> tuple[Ints, Ints]:
        """The rows that go from a stretch of the earlier table to one of the later, counted from their starts."""
        first, stop = np.searchsorted(self.sources, [source + 1, source + source_rows])
        sources, targets, lengths = (column[max(0, first - 1) : stop] for column in self)
        sources, targets = sources - source, targets - target
        skipped = np.maximum(0, -np.minimum(sources, targets))
        counts = np.maximum(0, np.minimum(lengths, np.minimum(source_rows - sources, target_rows - targets)) - skipped)
        return runs(sources + skipped, counts), runs(targets + skipped, counts)
