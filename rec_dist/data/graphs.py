"""The collaborative knowledge graph: triples and training interactions, each also reversed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import Field, KnowledgeGraph, Schema
from rec_dist.core.storage import Location
from rec_dist.data.histories import Ints, read_table, write_table

GRAPH_FILES = "graph/*.parquet"
UNSEEN_NODE = 0
_SHARD_EDGES = 1 << 23

Nodes = NDArray[np.int32]


@dataclass(frozen=True)
class Graph:
    """Node n's edges are those from `starts[n]` to `starts[n + 1]`, sorted by relation and then by tail.

    The node of entity id n is n. Then come the training items that are no entity, and then the training users. Users
    and items without an edge share `UNSEEN_NODE`, so that nothing held out changes the graph. Only those that had a
    node in the data of `--like` keep one without an edge, as entities do.

    Of R relations in the triples, id n is relation n - 1. Relation R leads from a user to an item, and r + R + 1 is r
    reversed.
    """

    starts: Ints
    relations: NDArray[np.int32]
    tails: Nodes
    user_nodes: Nodes  # by user id
    item_nodes: Nodes  # by item id

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def degrees(self) -> Ints:
        return np.diff(self.starts)

    def save(self, folder: Location, entity: Field, relation: Field) -> KnowledgeGraph:
        edges = pa.table({"relation": self.relations, "tail": self.tails})
        return KnowledgeGraph(
            entity=entity,
            relation=relation,
            degrees=write_table(folder, "graph/degrees.parquet", pa.table({"degree": self.degrees})),
            edges=tuple(
                write_table(folder, f"graph/edges-{number:05}.parquet", edges.slice(first, _SHARD_EDGES))
                for number, first in enumerate(range(0, len(edges), _SHARD_EDGES))
            ),
            user_nodes=write_table(folder, "graph/users.parquet", pa.table({"node": self.user_nodes})),
            item_nodes=write_table(folder, "graph/items.parquet", pa.table({"node": self.item_nodes})),
        )

    @classmethod
    def load(cls, folder: Location, schema: Schema) -> Self:
        assert schema.graph
        stored = schema.graph
        starts = np.append(0, read_table(folder, stored.degrees)["degree"].to_numpy().cumsum())
        edges, first = np.empty((2, stored.edge_count), np.int32), 0
        for shard in stored.edges:
            edges[:, first : first + shard.rows] = [column.to_numpy() for column in read_table(folder, shard).columns]
            first += shard.rows
        return cls(starts, edges[0], edges[1], *load_nodes(folder, schema))


def load_nodes(folder: Location, schema: Schema) -> tuple[Nodes, Nodes]:
    """By user id, and by item id."""
    assert schema.graph
    users, items = (read_table(folder, part)["node"] for part in (schema.graph.user_nodes, schema.graph.item_nodes))
    return users.to_numpy(), items.to_numpy()
