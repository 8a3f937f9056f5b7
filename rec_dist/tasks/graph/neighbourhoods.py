"""The part of the graph that some nodes' final vectors depend on: all of it, or a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import pad

from rec_dist.core.ranks import Ranks
from rec_dist.data.entries import runs
from rec_dist.data.graphs import Graph, Nodes
from rec_dist.data.histories import Ints
from rec_dist.layers.messages import Adjacency, Hop
from rec_dist.preparation.keys import mix

Floats = NDArray[np.float32]
Value = TypeVar("Value", bound=np.generic)

_EDGES_PER_NODE = 40  # about as many take as long as one node's aggregator


class Neighbourhood(NamedTuple):
    nodes: Nodes  # whose rows to look up
    hops: Sequence[Hop]


@dataclass
class Neighbourhoods:
    """Made anew whenever the edges' weights change."""

    graph: Graph
    weights: Floats
    layers: int
    ranks: Ranks

    @cached_property
    def share(self) -> slice:
        """The nodes that this rank computes when all are needed."""
        work = self.graph.starts + _EDGES_PER_NODE * np.arange(self.graph.nodes + 1)
        first, stop = np.searchsorted(work, work[-1] * (self.ranks.rank + np.arange(2)) // self.ranks.size)
        return slice(int(first), int(stop))

    @cached_property
    def own_nodes(self) -> Nodes:
        return np.arange(self.share.start, self.share.stop, dtype=np.int32)

    def joined(self, own: Tensor) -> Tensor:
        """All nodes' vectors, from each rank's share."""
        if self.ranks.size == 1:
            return own
        return self.ranks.differentiable_sum(pad(own, (0, 0, self.share.start, self.graph.nodes - self.share.stop)))

    def exact(self, wanted: Nodes, training: bool) -> Neighbourhood:
        """Ranks share out every layer but the last, which only the `wanted` nodes need. These are distinct."""
        graph, places = self.graph, self.ranks.tensor(wanted.astype(np.int64))
        edges = runs(graph.starts[wanted], graph.degrees[wanted])
        arrays = np.append(0, graph.degrees[wanted].cumsum()), graph.tails[edges], self.weights[edges]
        last = Hop(
            self._adjacency(*arrays),
            self._transposed(*arrays, graph.nodes) if training else None,
            places,
            places,
            _same,
        )
        inner = Hop(
            self._adjacency(*self._own_edges),
            self._own_transposed if training else None,
            self.share,
            places,
            self.joined,
        )
        return Neighbourhood(self.own_nodes, [*[inner] * (self.layers - 1), last])

    def sampled(self, wanted: Nodes, fanouts: Sequence[int], key: int) -> Neighbourhood:
        """A node's neighbours follow from `key`, the hop and the node, whichever rank asks."""
        graph, nodes, hops = self.graph, wanted, []
        places = torch.arange(len(wanted), device=self.ranks.device)
        for number, fanout in enumerate(fanouts):
            starts, tails, weights = _draw_edges(
                graph.starts, graph.tails, self.weights, self._totals, nodes, fanout, np.uint64(key + number)
            )
            heads, nodes = slice(0, len(nodes)), _renumber(nodes, tails, self._places)
            arrays = starts, tails, weights
            hops.append(Hop(self._adjacency(*arrays), self._transposed(*arrays, len(nodes)), heads, places, _same))
        return Neighbourhood(nodes, hops[::-1])

    @cached_property
    def _own_edges(self) -> tuple[Ints, Nodes, Floats]:
        starts = self.graph.starts[self.share.start : self.share.stop + 1]
        return starts - starts[0], self.graph.tails[starts[0] : starts[-1]], self.weights[starts[0] : starts[-1]]

    @cached_property
    def _own_transposed(self) -> Adjacency:
        return self._transposed(*self._own_edges, self.graph.nodes)

    @cached_property
    def _totals(self) -> Floats:
        return np.add.reduceat(np.pad(self.weights, (0, 1)), self.graph.starts[:-1])  # the last may have no edge

    @cached_property
    def _places(self) -> Nodes:
        return np.full(self.graph.nodes, -1, np.int32)

    def _transposed(self, starts: Ints, tails: Nodes, weights: Floats, nodes: int) -> Adjacency:
        return self._adjacency(*transposed(starts, tails, weights, nodes))

    def _adjacency(self, starts: Ints, columns: Nodes, weights: Floats) -> Adjacency:
        return Adjacency(*map(self.ranks.tensor, (starts.astype(np.int32), columns, weights)))


def _same(vectors: Tensor) -> Tensor:
    return vectors


def transposed(starts: Ints, tails: Nodes, values: NDArray[Value], nodes: int) -> tuple[Ints, Nodes, NDArray[Value]]:
    """The same edges by tail: where each tail's start, their heads and their values."""
    by_tail = csr_array((values, tails, starts.astype(np.int32)), shape=(len(starts) - 1, nodes)).tocsc()
    return by_tail.indptr, by_tail.indices, by_tail.data


@njit(nogil=True, cache=True)
def _draw_edges(
    starts: Ints, tails: Nodes, weights: Floats, totals: Floats, heads: Nodes, fanout: int, key: np.uint64
) -> tuple[Ints, Nodes, Floats]:
    """At most `fanout` of each head's edges, evenly spaced from a random start, and scaled to the weight of all.

    The weights do not choose the edges, as a rounding error in them would then change a sample.
    """
    bounds = np.zeros(len(heads) + 1, np.int64)
    for n, head in enumerate(heads):
        bounds[n + 1] = bounds[n] + min(fanout, starts[head + 1] - starts[head])
    edges = np.empty(bounds[-1], np.int64)
    for n, head in enumerate(heads):
        degree, count = starts[head + 1] - starts[head], bounds[n + 1] - bounds[n]
        offset = np.int64(mix(mix(key) + np.uint64(head)) % np.uint64(max(1, degree)))
        for k in range(count):
            edges[bounds[n] + k] = starts[head] + (offset + k * degree) // count
    drawn, shares, scales = tails[edges], weights[edges], totals[heads]  # in loops of their own, cache misses overlap
    for n in range(len(heads)):
        own = shares[bounds[n] : bounds[n + 1]]
        own *= scales[n] / (own.sum() + 1e-30)
    return bounds, drawn, shares


@njit(nogil=True, cache=True)
def _renumber(heads: Nodes, tails: Nodes, places: Nodes) -> Nodes:
    """Return the heads and then the other tails, each once, and turn `tails` into places among those.

    `places` has -1 for every node, before and after.
    """
    nodes, count = np.concatenate((heads, tails)), len(heads)
    for n, head in enumerate(heads):
        places[head] = n
    for n, tail in enumerate(tails):
        if places[tail] < 0:
            places[tail], nodes[count] = count, tail
            count += 1
        tails[n] = places[tail]
    for node in nodes[:count]:
        places[node] = -1
    return nodes[:count]
