"""The weights of the graph's edges."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.transfers import on_device
from rec_dist.data.entries import runs
from rec_dist.data.graphs import Graph
from rec_dist.data.histories import Ints
from rec_dist.layers.pooling import softmax_in_runs
from rec_dist.models.kgat import TransR

_BLOCK_EDGES = 1 << 16
_GROUP = 128


def fixed_weights(graph: Graph) -> Tensor:
    """One over the head's number of edges of that relation."""
    blocks = (_pairs(graph, *block)[2] for block in _blocks(graph, slice(0, graph.nodes)))
    return torch.from_numpy(np.concatenate([(1 / counts).astype(np.float32).repeat(counts) for counts in blocks]))


def attention_weights(graph: Graph, transr: TransR, vectors: Tensor, heads: slice) -> Tensor:
    """For the edges of `heads`, from all nodes' `vectors`. Only the result grows with the number of edges."""

    def tensor(array: NDArray[np.integer]) -> Tensor:
        return on_device(array.astype(np.int64), vectors.device)

    weights = [vectors.new_empty(0)]
    for first, stop in _blocks(graph, heads):
        nodes, relations, counts = _pairs(graph, first, stop)
        members, places = in_groups(relations, _GROUP)
        queries = transr.queries(vectors[tensor(nodes[members])], tensor(relations[members[:, 0]]))
        tails = vectors.index_select(0, tensor(graph.tails[graph.starts[first] : graph.starts[stop]]))
        scores = tails.mul_(queries.flatten(0, 1).index_select(0, tensor(places.repeat(counts)))).sum(1, keepdim=True)
        weights.append(softmax_in_runs(scores, tensor(graph.degrees[first:stop]))[:, 0])
    return torch.cat(weights)


def in_groups(relations: NDArray[np.int32], size: int) -> tuple[Ints, Ints]:
    """Deal rows into groups [groups, size] of one relation, so that each needs one matrix.

    A relation's last group is filled with its first row again. Also returns each row's place in the flattened groups.
    """
    order = np.argsort(relations, kind="stable")
    firsts = np.flatnonzero(np.diff(relations[order], prepend=-1))
    counts = np.diff(firsts, append=len(order))
    room = -(-counts // size) * size
    members, places = order[firsts].repeat(room), np.empty_like(order)
    places[order] = runs(room.cumsum() - room, counts)
    members[places] = np.arange(len(order))
    return members.reshape(-1, size), places


def _blocks(graph: Graph, heads: slice) -> list[tuple[int, int]]:
    """Runs of heads that have about `_BLOCK_EDGES` edges."""
    edges = np.arange(graph.starts[heads.start], graph.starts[heads.stop], _BLOCK_EDGES)
    return list(pairwise([*np.unique(np.searchsorted(graph.starts, edges, side="right") - 1), heads.stop]))


def _pairs(graph: Graph, first: int, stop: int) -> tuple[Ints, NDArray[np.int32], Ints]:
    """The distinct heads and relations of these nodes' edges, and how many edges each pair has."""
    heads = np.arange(first, stop).repeat(graph.degrees[first:stop])
    relations = graph.relations[graph.starts[first] : graph.starts[stop]]
    firsts = np.flatnonzero(np.diff(heads, prepend=-1) | np.diff(relations, prepend=-1))
    return heads[firsts], relations[firsts], np.diff(firsts, append=len(heads))
