from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch.nn.functional import embedding_bag

from rec_dist.layers.devices import suits_cpu_kernel


def sum_lists(entries: Tensor, lengths: Tensor) -> Tensor:
    """Add up runs of `entries` [ids, ...] whose `lengths` are [fields, batch]. -> [batch, fields, ...]"""
    shape = (*lengths.shape, *entries.shape[1:])
    if is_exporting():
        owners = _owners(lengths.flatten(), len(entries)).view(len(entries), *[1] * (entries.ndim - 1))
        totals = entries.new_zeros(lengths.numel(), *entries.shape[1:])
        return totals.scatter_add(0, owners.expand_as(entries), entries).view(shape).transpose(0, 1)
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


def sum_runs(entries: Tensor, lengths: Tensor) -> Tensor:
    """`sum_lists` of one field of histories. [ids, ...] -> [batch, ...]"""
    if is_exporting():
        return _padded(entries, lengths).sum(1)
    return sum_lists(entries, lengths[None])[:, 0]


def weighted_sums(weights: Tensor, entries: Tensor, lengths: Tensor) -> Tensor:
    """Each list's sum under each head's weights. [ids, heads] and [ids, dim] -> [batch, heads, dim]

    Entries may also differ by head: [ids, heads, dim].
    """
    if is_exporting() and entries.ndim == 2:
        return _padded(weights, lengths).mT @ _padded(entries, lengths)
    by_head = entries[:, None] if entries.ndim == 2 else entries
    if suits_cpu_kernel(entries) and by_head.shape[:2] in ((len(weights), 1), weights.shape):
        from rec_dist.layers.cpu_pooling import WeightedSums

        sums: Tensor = WeightedSums.apply(weights.float(), by_head, lengths)
        return sums
    return sum_runs(weights[:, :, None] * by_head, lengths)


def dots_with_rows(entries: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
    """Each entry's product with its list's row, without gradients. Both are [..., heads, dim]. -> [ids, heads]"""
    if suits_cpu_kernel(entries):
        from rec_dist.layers import cpu_pooling

        return cpu_pooling.dots_with_rows(entries, rows, lengths)
    return (entries * spread(rows, lengths, len(entries))).sum(2).detach()


def spread(rows: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Repeat each row once for each entry of its list; there are `count` in all. [batch, ...] -> [ids, ...]"""
    if is_exporting():
        return rows.index_select(0, _owners(lengths, count))
    entries: Tensor = _Spread.apply(rows, lengths, count)
    return entries


def softmax_in_runs(scores: Tensor, lengths: Tensor) -> Tensor:
    """The softmax over each list's entries. [ids, heads] -> the same"""
    owners = _owners(lengths, len(scores))[:, None].expand_as(scores)
    highest = scores.new_zeros(len(lengths), scores.shape[1])
    highest.scatter_reduce_(0, owners, scores.detach(), "amax", include_self=False)
    numerators = (scores - highest.gather(0, owners)).exp()
    return numerators / spread(sum_runs(numerators, lengths), lengths, len(scores))


def positions_in_runs(lengths: Tensor, count: int) -> Tensor:
    """Each entry's place in its list, from 0."""
    return torch.arange(count, device=lengths.device) - spread(lengths.cumsum(0) - lengths, lengths, count)


def _padded(entries: Tensor, lengths: Tensor) -> Tensor:
    """[ids, ...] -> [batch, longest, ...], with zeros. ONNX Runtime sums this much faster than it scatters."""
    longest = cast(int, lengths.max().item()) + 2  # torch asks whether a size is 0 or 1
    torch._check(longest >= 2)
    steps = torch.arange(longest)
    places = torch.where(steps < lengths[:, None], (lengths.cumsum(0) - lengths)[:, None] + steps, lengths.sum())
    return gathered(torch.cat([entries, entries.new_zeros(1, *entries.shape[1:])]), places)


def gathered(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]` as ONNX's Gather, for an export. Indexing would become the slower GatherND."""
    return torch.onnx.ops.symbolic("Gather", (table, rows), dtype=table.dtype, shape=(*rows.shape, *table.shape[1:]))


def _owners(lengths: Tensor, count: int) -> Tensor:
    """Each entry's list. In ONNX, `repeat_interleave` would compare every entry with every list."""
    if not is_exporting():
        return torch.repeat_interleave(lengths, output_size=count)
    ends = lengths.new_zeros(count + 1).scatter_add(0, lengths.cumsum(0), torch.ones_like(lengths))
    return ends.cumsum(0)[:count]


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, lengths: Tensor, count: int) -> Tensor:
        ctx.lengths = lengths
        return rows.contiguous().repeat_interleave(lengths, dim=0, output_size=count)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return sum_runs(grad.contiguous(), ctx.lengths), None, None
