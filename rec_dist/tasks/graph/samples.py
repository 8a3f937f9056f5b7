"""What KGAT's protocol draws in each step. It follows from the seed and the step alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import DRAW, GROUP, WEIGHT
from rec_dist.data.entries import runs
from rec_dist.data.graphs import Graph, Nodes
from rec_dist.data.histories import Histories, Ints
from rec_dist.data.shards import Columns
from rec_dist.preparation.keys import mix
from rec_dist.tasks.samples import draw_outside, own_slots

NODES, RELATIONS, SPLIT = "nodes", "relations", "split"


@dataclass
class GraphSamples:
    """An epoch draws as many interactions as training has, in whole batches, and then as many edges as the graph has.

    `NODES` are [3, batch]: a user, one of their items and another item, or a head, one of its tails and another node.
    """

    graph: Graph
    histories: Histories
    batch_size: int
    edge_batch_size: int  # 0 for no edges
    ranks: Ranks
    seed: int

    def __post_init__(self) -> None:
        counts, self._items = self.histories.valid_from, items_known(self.histories, "train")
        self._users = np.flatnonzero((counts > 0) & (counts < self._items))
        if not len(self._users):
            raise UserError("every user has all the training items, so there is no negative to draw")
        self.phase_steps = [-(-int(counts.sum()) // self.batch_size)]
        self.rows = self.phase_steps[0] * self.batch_size
        if self.edge_batch_size:
            self.phase_steps.append(-(-len(self.graph.tails) // self.edge_batch_size))
        self.steps_per_epoch = sum(self.phase_steps)
        self._heads = np.flatnonzero(self.graph.degrees).astype(np.int32)

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        for step in range(start, stop):
            of_interactions = step % self.steps_per_epoch < self.phase_steps[0]
            yield (self._interactions if of_interactions else self._edges)(np.random.default_rng([self.seed, step]))

    def _interactions(self, rng: np.random.Generator) -> Columns:
        histories, size = self.histories, self.batch_size
        users = self._users[rng.choice(len(self._users), size, replace=size > len(self._users))]
        slots, weights = own_slots(size, self.ranks)
        users, positions, draws = (
            users[slots],
            *(rng.integers(n, size=size)[slots] for n in (histories.valid_from[users], 2**62)),
        )
        starts = histories.starts[users]
        negatives = draw_outside(histories.items, starts, starts + histories.valid_from[users], self._items, draws)
        items = self.graph.item_nodes[[histories.items[starts + positions], negatives]]
        return {NODES: np.vstack([self.graph.user_nodes[users + 1], items]), WEIGHT: weights, DRAW: rng.integers(2**62)}

    def _edges(self, rng: np.random.Generator) -> Columns:
        graph, size = self.graph, self.edge_batch_size
        heads = self._heads[rng.integers(len(self._heads), size=size, dtype=np.int32)]
        slots, weights = own_slots(size, self.ranks)
        edges, draws = (graph.starts[heads] + rng.integers(graph.degrees[heads]))[slots], rng.integers(2**62, size=size)
        others = _draw_no_tail(graph.starts, graph.relations, graph.tails, heads[slots], edges, draws[slots])
        return {
            NODES: np.vstack([heads[slots], graph.tails[edges], others]),
            RELATIONS: graph.relations[edges],
            WEIGHT: weights,
        }


@dataclass
class HeldOutUsers:
    """This rank's users with items in a split, as one batch: their vectors come from one pass over the graph."""

    histories: Histories
    split: str
    ranks: Ranks
    steps_per_epoch = 1

    def __post_init__(self) -> None:
        self._users = np.flatnonzero(self.histories.targets(self.split, "kgat", by_user=False)[1])
        self.rows = len(self._users)

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        slots, weights = own_slots(self.rows, self.ranks)
        yield {GROUP: self._users[slots], WEIGHT: weights, SPLIT: self.split}


def items_known(histories: Histories, split: str) -> int:
    """Ids up to this are those of `split` and the splits before it, so that later ones cannot shape a result."""
    first, counts = histories.targets(split, "kgat", by_user=False)
    return int(histories.items[runs(histories.starts[:-1], first + counts)].max())


@njit(nogil=True, cache=True)
def _draw_no_tail(
    starts: Ints, relations: NDArray[np.int32], tails: Nodes, heads: Nodes, edges: Ints, draws: Ints
) -> Nodes:
    """For each edge, a node that its head does not reach by its relation. No relation reaches both users and items."""
    found = np.empty_like(heads)
    for row, head in enumerate(heads):
        own, relation = relations[starts[head] : starts[head + 1]], relations[edges[row]]
        reached = tails[starts[head] :][np.searchsorted(own, relation) : np.searchsorted(own, relation + 1)]
        state = np.uint64(draws[row])
        while True:
            state = mix(state + np.uint64(1))
            found[row] = 1 + np.int64(state % np.uint64(len(starts) - 2))
            if reached[np.searchsorted(reached[:-1], found[row])] != found[row]:
                break
    return found
