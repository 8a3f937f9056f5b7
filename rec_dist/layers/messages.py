"""Passing vectors along a graph's weighted edges."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Adjacency(NamedTuple):
    """A sparse matrix, whose row n has the entries from `starts[n]` to `starts[n + 1]`."""

    starts: Tensor
    columns: Tensor
    weights: Tensor

    def times(self, vectors: Tensor) -> Tensor:
        return embedding_bag(
            self.columns, vectors, self.starts, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )


class Hop(NamedTuple):
    """One layer's part of a graph. Positions count the rows of the layer's input."""

    edges: Adjacency  # a row for each head
    transposed: Adjacency | None  # for the gradient
    heads: slice | Tensor  # the nodes that the layer computes
    wanted: Tensor  # the nodes whose final vectors are asked for, which are the last hop's heads
    joined: Callable[[Tensor], Tensor]  # makes the next layer's input from the heads' outputs

    def __call__(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The heads' own vectors, the weighted sums of their neighbours', and the wanted nodes' vectors."""
        return _Read.apply(vectors, self)


class _Read(torch.autograd.Function):
    """As three operations, each would make a gradient as large as the graph."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, hop: Hop) -> tuple[Tensor, Tensor, Tensor]:
        ctx.hop, vectors = hop, vectors.detach()
        return vectors[hop.heads], hop.edges.times(vectors), vectors[hop.wanted]

    @staticmethod
    def backward(ctx: Any, own: Tensor, messages: Tensor, wanted: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.hop.transposed.times(messages.contiguous())
        gradient[ctx.hop.heads] += own
        return gradient.index_add_(0, ctx.hop.wanted, wanted), None
