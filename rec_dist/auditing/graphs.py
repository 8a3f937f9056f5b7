"""Held-out interactions that a graph model has seen: as pairs in an earlier split, or as edges."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.interactions import Interactions
from rec_dist.core.findings import MAX_EXAMPLES, Finding
from rec_dist.data.graphs import UNSEEN_NODE, Graph
from rec_dist.data.histories import Ints
from rec_dist.preparation.splits import TRAIN


def repeated_pairs(log: Interactions) -> Iterator[Finding]:
    pairs, held_out = log.owners * np.int64(log.schema.fields[0].size) + log.items, np.flatnonzero(log.parts != TRAIN)
    firsts = _find_among(pairs[held_out], pairs)
    if count := int(np.count_nonzero(repeated := firsts < held_out)):
        yield Finding(
            kind="duplicate",
            count=count,
            summary=f"{count:,} of {len(held_out):,} held-out pairs of user and item are in an earlier split too",
            examples=log.pairs(held_out[repeated], "repeats", firsts[repeated]),
            remedy="drop the repeats before splitting, or let `prepare kgat` split one table of all interactions",
        )


def held_out_edges(log: Interactions) -> Iterator[Finding]:
    """An edge also gives away every other item of the same entity."""
    assert log.schema.graph
    graph, nodes = Graph.load(log.folder, log.schema), np.int64(log.schema.graph.degrees.rows)
    picks = np.flatnonzero(graph.relations == log.schema.graph.interaction)
    edges = (np.searchsorted(graph.starts, picks, side="right") - 1) * nodes + graph.tails[picks]
    items = graph.item_nodes[log.items]
    pairs = graph.user_nodes[log.owners + 1] * nodes + items
    held_out = np.flatnonzero((log.parts != TRAIN) & (items != UNSEEN_NODE))
    if not len(leaked := held_out[_find_among(pairs[held_out], edges) >= 0]):
        return
    training = np.flatnonzero(log.parts == TRAIN)
    twins = _find_among(pairs[leaked], pairs[training])
    shared = (twins >= 0) & (log.items[training[twins]] != log.items[leaked])
    examples = log.pairs(leaked[shared], "has the entity of", training[twins[shared]])
    remedies = ["give items that share an entity one id, or each an entity of its own"] * bool(shared.any())
    remedies += ["take held-out pairs out of the training file, and prepare again"] * (not shared.all())
    yield Finding(
        kind="graph",
        count=len(leaked),
        summary=f"{len(leaked):,} held-out interactions are edges of the graph"
        + f", {np.count_nonzero(shared):,} of them through another item of the same entity" * bool(shared.any()),
        examples=(*examples, *map(log.describe, leaked[~shared][:MAX_EXAMPLES]))[:MAX_EXAMPLES],
        remedy="; ".join(remedies),
    )


def _find_among(keys: NDArray[np.integer], known: NDArray[np.integer]) -> Ints:
    """For each key, where `known` has it, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    order = np.argsort(known, kind="stable")
    found = order[np.minimum(np.searchsorted(known, keys, sorter=order), len(known) - 1)]
    return np.where(known[found] == keys, found, -1)
