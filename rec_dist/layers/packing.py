"""Lists laid out step by step, so that a recurrence or a per-position weight works on real entries only."""

from typing import Any

import torch
from torch import Tensor

from rec_dist.core.transfers import on_device, on_host
from rec_dist.layers.pooling import positions_in_runs, spread


class Packing:
    """All first entries, then all second ones, and so on. Longer lists come first, so each step's are a prefix."""

    def __init__(self, lengths: Tensor, count: int) -> None:
        ranks = lengths.argsort(descending=True, stable=True).argsort()
        positions = positions_in_runs(lengths, count)
        sizes = torch.bincount(on_host(lengths), minlength=2)[1:].flip(0).cumsum(0).flip(0)
        self.sizes: list[int] = sizes.tolist()
        sizes = on_device(sizes.numpy(), lengths.device)
        self._places = (sizes.cumsum(0) - sizes)[positions] + spread(ranks, lengths, count)
        self._lengths = lengths
        self._sources = torch.empty_like(self._places).scatter_(
            0, self._places, torch.arange(count, device=sizes.device)
        )

    def pack(self, entries: Tensor) -> Tensor:
        return permute(entries, 0, self._sources, self._places)

    def unpack(self, packed: Tensor) -> Tensor:
        return permute(packed, 0, self._places, self._sources)

    def last(self, packed: Tensor) -> Tensor:
        """Each list's last entry, or zeros if it has none. [ids, width] -> [batch, width]"""
        if not len(packed):
            return packed.sum(0).expand(len(self._lengths), -1)
        return packed.index_select(0, self._places[self._lengths.cumsum(0) - 1]) * (self._lengths > 0)[:, None]


def permute(x: Tensor, dim: int, order: Tensor, inverse: Tensor) -> Tensor:
    """`index_select` by a permutation, whose gradient needs no summing."""
    permuted: Tensor = _Permuted.apply(x, dim, order, inverse)
    return permuted


class _Permuted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.way_back = dim, inverse
        return x.index_select(dim, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return grad.contiguous().index_select(*ctx.way_back), None, None, None
