"""The paths along which KGAT's attention leads from a user to an item."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.entries import runs
from rec_dist.data.graphs import Graph
from rec_dist.data.histories import Ints
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.tasks.graph.neighbourhoods import transposed

PATHS_PER_ITEM = 3
MOST_EDGES = 3


@dataclass(frozen=True)
class Edge:
    relation: str | None  # None for an interaction
    reversed: bool
    attention: float
    kind: str  # of the node that it leads to: user, item or entity
    id: str

    def __str__(self) -> str:
        name = "interaction" if self.relation is None else self.relation
        return f"{f'<-[{name}]-' if self.reversed else f'-[{name}]->'} {self.kind} {self.id}"


@dataclass(frozen=True)
class AttentionPath:
    attention: float  # the product of its edges'
    edges: list[Edge]


class Explainer:
    def __init__(self, folder: Location, schema: Schema, graph: Graph, weights: NDArray[np.float32]) -> None:
        assert schema.graph
        assert schema.sequences
        self._graph, self._weights, names = graph, weights, partial(load_vocabulary, folder)
        self._relations = [*names(schema.graph.relation).to_pylist(), None]
        self._names = {"user": names(schema.sequences.user), "item": names(schema.fields[0])}
        self._names["entity"] = names(schema.graph.entity)
        self._ids = {"user": _inverse(graph.user_nodes, graph.nodes), "item": _inverse(graph.item_nodes, graph.nodes)}
        self._into = transposed(graph.starts, graph.tails, np.arange(len(weights)), graph.nodes)

    def paths(self, user: int, items: Ints) -> list[list[AttentionPath]]:
        """For each item, the best of all paths that visit no node twice."""
        graph = self._graph
        walks = [
            (np.full((1, 1), graph.user_nodes[user], np.int64), np.zeros((1, 0), np.int64))
        ]  # their nodes, and their edges
        for _ in range(MOST_EDGES - 1):
            ends = walks[-1][0][:, -1]
            walks.append(self._extended(*walks[-1], graph.degrees[ends], runs(graph.starts[ends], graph.degrees[ends])))
        return [self._best(walks, item) for item in items]

    def _best(self, walks: list[tuple[Ints, Ints]], item: int) -> list[AttentionPath]:
        starts, all_heads, all_edges = self._into
        node = self._graph.item_nodes[item]
        into = slice(starts[node], starts[node + 1])
        heads, last_edges = all_heads[into], all_edges[into]
        found = []
        for nodes, edges in walks:
            first, stop = (np.searchsorted(heads, nodes[:, -1], side) for side in ("left", "right"))
            _, paths = self._extended(nodes, edges, stop - first, last_edges[runs(first, stop - first)])
            attention = self._weights[paths].prod(1, np.float64)
            for best in np.argsort(-attention, kind="stable")[:PATHS_PER_ITEM]:
                named = [*map(self._edge, paths[best, :-1]), self._edge(paths[best, -1], item)]
                found.append(AttentionPath(float(attention[best]), named))
        return sorted(found, key=lambda path: -path.attention)[:PATHS_PER_ITEM]

    def _extended(self, nodes: Ints, edges: Ints, counts: Ints, added: Ints) -> tuple[Ints, Ints]:
        """Each walk with each of its `counts` edges among the `added`, unless that leads back."""
        nodes, edges, tails = nodes.repeat(counts, 0), edges.repeat(counts, 0), self._graph.tails[added, None]
        onward = (nodes != tails).all(1)
        return np.hstack([nodes, tails])[onward], np.hstack([edges, added[:, None]])[onward]

    def _edge(self, edge: int, item: int = 0) -> Edge:
        """A node that several items share goes by its entity, unless the path is to one of them."""
        node = self._graph.tails[edge]
        ids = {"user": self._ids["user"][node], "item": item or self._ids["item"][node], "entity": node}
        kind = next(kind for kind, number in ids.items() if number)
        backwards, relation = divmod(self._graph.relations[edge], len(self._relations))
        name = self._names[kind][ids[kind] - 1].as_py()
        return Edge(self._relations[relation], bool(backwards), float(self._weights[edge]), kind, name)


def _inverse(nodes: NDArray[np.int32], count: int) -> Ints:
    """Each node's id, or 0 if it has none or several."""
    ids = np.zeros(count, np.int64)
    ids[nodes] = np.arange(len(nodes))
    return ids * (np.bincount(nodes, minlength=count) == 1)
