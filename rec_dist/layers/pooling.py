from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def sum_lists(entries: Tensor, lengths: Tensor) -> Tensor:
    """Add up runs of `entries` [ids, ...] whose `lengths` are [fields, batch]. -> [batch, fields, ...]"""
    shape = (*lengths.shape, *entries.shape[1:])
    if entries.is_cpu and lengths.numel() and (length := int(lengths.max())) * lengths.numel() == len(entries):
        return entries.view(*lengths.shape, length, *entries.shape[1:]).sum(2).transpose(0, 1)
    if not entries.numel():
        return entries.sum().expand(shape).transpose(0, 1)
    sums: Tensor = _SumRuns.apply(entries.reshape(len(entries), -1), lengths.flatten())
    return sums.view(shape).transpose(0, 1)


class _SumRuns(torch.autograd.Function):
    """`embedding_bag`'s own backward pass would sort the ids, which here are in order already."""

    @staticmethod
    def forward(ctx: Any, entries: Tensor, lengths: Tensor) -> Tensor:
        ctx.lengths, ctx.count = lengths, len(entries)
        starts = lengths.cumsum(0) - lengths
        return embedding_bag(torch.arange(len(entries), device=entries.device), entries.detach(), starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.contiguous().repeat_interleave(ctx.lengths, dim=0, output_size=ctx.count), None
