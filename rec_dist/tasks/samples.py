"""The protocols' samples, made from stored histories. Each follows from the seed and its place in the epoch alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import DRAW, GROUP, LABEL, WEIGHT, Schema
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.histories import Histories, Ints
from rec_dist.data.shards import Columns
from rec_dist.preparation.keys import draw_below, mix
from rec_dist.preparation.splits import shuffled_positions

TARGETS, NEGATIVES = "targets", "negatives"


def own_slots(batch_size: int, ranks: Ranks, rows: int | None = None) -> tuple[Ints, NDArray[np.float32]]:
    """This rank's places in a global batch, and their weights. Past its `rows`, they are the first with weight 0."""
    share = -(-batch_size // ranks.size)
    slots = np.arange(share) + share * ranks.rank
    real = slots < (rows or batch_size)
    return slots * real, real.astype(np.float32)


@dataclass
class SequenceSamples(ABC):
    """One rank's batches of a split, as `Reader` gives those of shards. Without a `seed`, they are for evaluating."""

    histories: Histories
    schema: Schema
    split: str
    batch_size: int
    ranks: Ranks
    seed: int | None
    max_history: int
    rows: int = field(init=False)
    steps_per_epoch: int = field(init=False)

    def __post_init__(self) -> None:
        assert self.schema.sequences
        self._sequences, self._items = self.schema.sequences, self.schema.fields[0].size - 2
        by_user = self._sequences.split == "user"
        self._firsts, self._counts = self.histories.targets(self.split, self._sequences.protocol, by_user)
        self._users, self._ends = np.flatnonzero(self._counts), np.cumsum(self._counts)
        self.rows = self._count_rows()
        self.steps_per_epoch = -(-self.rows // self.batch_size)

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        for step in range(start, stop):
            epoch, first = step // self.steps_per_epoch, step % self.steps_per_epoch * self.batch_size
            size = min(self.batch_size, self.rows - first)
            slots, weights = own_slots(self.batch_size, self.ranks, size)
            yield self._rows(epoch, first, size, slots, weights > 0) | {WEIGHT: weights}

    def _count_rows(self) -> int:
        return self.schema.splits[self.split].rows

    @abstractmethod
    def _rows(self, epoch: int, first: int, size: int, slots: Ints, real: NDArray[np.bool_]) -> Columns:
        """Some `slots` of the global batch of `size` that starts at the epoch's row `first`."""

    def _lists(self, users: Ints, firsts: Ints, lengths: Ints) -> Any:
        return as_lists(lengths, self.histories.items[runs(self.histories.starts[users] + firsts, lengths)])

    def _before(self, users: Ints, positions: Ints) -> Any:
        lengths = np.minimum(positions, self.max_history)
        return self._lists(users, positions - lengths, lengths)


class DinSamples(SequenceSamples):
    """Each target once as a positive and once as a negative. Training draws new negatives in each epoch."""

    def _rows(self, epoch: int, first: int, size: int, slots: Ints, real: NDArray[np.bool_]) -> Columns:
        histories, rows, key = self.histories, first + slots, self._sequences.seed
        if self.seed is not None:
            key = (epoch + 1) << 32 | self.seed
            rows = shuffled_positions(first, size, self.rows, key)[slots]
        users = np.searchsorted(self._ends, rows // 2, side="right")
        positions = rows // 2 - self._ends[users] + self._counts[users] + self._firsts[users]
        starts = histories.starts[users]
        draws = draw_below(
            2**62, np.full(len(rows), key, np.uint64), (2 * (starts + positions) + rows % 2).astype("u8")
        )
        # Outside the published splits, what is held out must not shape the sample.
        published = self._sequences.split in ("last", "user")
        known = histories.lengths[users] if published else self._firsts[users] + self._counts[users]
        negatives = draw_outside(histories.items, starts, starts + known, self._items, draws)
        columns = {
            LABEL: (1 - rows % 2).astype(np.int32),
            "item": np.where(rows % 2, negatives, histories.items[starts + positions]),
            "history": self._before(users, positions * real),
        }
        return columns | ({GROUP: users} if self.seed is None else {DRAW: draws.astype(np.uint64)})


class HeldOutHistories(SequenceSamples):
    """Each user once: the items so far, and all those to find."""

    def _count_rows(self) -> int:
        return len(self._users)

    def _rows(self, epoch: int, first: int, size: int, slots: Ints, real: NDArray[np.bool_]) -> Columns:
        users = self._users[first + slots]
        targets = self._lists(users, self._firsts[users], self._counts[users] * real)
        return {"history": self._before(users, self._firsts[users] * real), TARGETS: targets}


@dataclass
class RetrievalSamples(SequenceSamples):
    """Each step draws distinct users, one target of each, and negatives for the whole batch.

    An epoch has as many draws as there are targets.
    """

    negatives: int

    def _rows(self, epoch: int, first: int, size: int, slots: Ints, real: NDArray[np.bool_]) -> Columns:
        rng = np.random.default_rng([self.seed or 0, epoch, first])
        users = self._users[rng.choice(len(self._users), size, replace=size > len(self._users))]
        users, positions = users[slots], (self._firsts[users] + rng.integers(self._counts[users]))[slots]
        negatives, draws = log_uniform_without_repeats(rng, self._items, self.negatives)
        return {
            "history": self._before(users, positions * real),
            "item": self.histories.items[self.histories.starts[users] + positions],
            NEGATIVES: np.sort(negatives),
            DRAW: draws,
        }


def log_uniform_without_repeats(rng: np.random.Generator, items: int, count: int) -> tuple[NDArray[np.int32], int]:
    """`count` distinct ids from 1 to `items`, with P(i) = ln((i + 1) / i) / ln(items + 1), and the draws that took."""
    drawn = np.zeros(0, np.int32)
    while True:
        more = ((items + 1.0) ** rng.random(max(2 * count, len(drawn)))).astype(np.int32)
        drawn = np.concatenate([drawn, np.minimum(more, items)])
        firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
        if len(firsts) == count:
            return drawn[firsts], int(firsts[-1]) + 1


@njit(nogil=True, cache=True)
def draw_outside(items: NDArray[np.int32], starts: Ints, stops: Ints, count: int, draws: Ints) -> NDArray[np.int32]:
    """For each run of `items`, a uniform draw among the ids up to `count` that it lacks. There always is one."""
    found = np.empty(len(starts), np.int32)
    for row in range(len(found)):
        state = np.uint64(draws[row])
        while True:
            state = mix(state + np.uint64(1))
            found[row] = 1 + np.int64(state % np.uint64(count))
            if found[row] not in items[starts[row] : stops[row]]:
                break
    return found
