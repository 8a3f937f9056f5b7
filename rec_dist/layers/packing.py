"""Lists laid out step by step, so that a recurrence or a per-position weight works on real entries only."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch.nn.functional import pad

from rec_dist.core.transfers import on_device, on_host
from rec_dist.layers.pooling import gathered, positions_in_runs, spread


class Packing:
    """All first entries, then all second ones, and so on. Longer lists come first, so each step's are a prefix."""

    def __init__(self, lengths: Tensor, count: int) -> None:
        ranks = (torch.arange(len(lengths), device=lengths.device) - lengths * len(lengths)).argsort().argsort()
        positions = positions_in_runs(lengths, count)
        if is_exporting():  # a graph's shapes cannot follow from values, so its sizes end in zeros
            self.sizes = sizes = lengths.new_zeros(count + 1).scatter_add(0, positions, torch.ones_like(positions))
        else:
            self.sizes = torch.bincount(on_host(lengths), minlength=2)[1:].flip(0).cumsum(0).flip(0)  # on the host
            sizes = on_device(self.sizes.numpy(), lengths.device)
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
        if is_exporting():  # an added row stands in for the entries, if there are none
            places = pad(self._places, (1, 0), value=0)[self._lengths.cumsum(0)]
            return pad(packed, (0, 0, 0, 1)).index_select(0, places) * (self._lengths > 0)[:, None]
        if not len(packed):
            return packed.sum(0).expand(len(self._lengths), -1)
        return packed.index_select(0, self._places[self._lengths.cumsum(0) - 1]) * (self._lengths > 0)[:, None]


def by_position(entries: Tensor, lengths: Tensor, weights: Tensor) -> Tensor:
    """Each entry times the matrix of its place in its list. [ids, dim] and [places, dim, width] -> [ids, width]"""
    count, batch = len(entries), len(lengths)
    if is_exporting():  # one product, in which what lies past a list's end is never read again
        places = (lengths.cumsum(0) - lengths + torch.arange(len(weights))[:, None]).minimum(lengths.sum())
        products = (gathered(pad(entries, (0, 0, 0, 1)), places) @ weights).flatten(0, 1)
        return products[positions_in_runs(lengths, count) * batch + spread(torch.arange(batch), lengths, count)]
    packing = Packing(lengths, count)
    steps = zip(packing.pack(entries).split(packing.sizes.tolist()), weights.unbind(), strict=False)
    with torch.autocast(entries.device.type, enabled=False):  # small products of ever new shapes
        return packing.unpack(torch.cat([step @ weight for step, weight in steps]))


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
