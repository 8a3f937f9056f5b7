"""Sums over pairs of features, as factorization machines take them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_exporting

from rec_dist.core.batch import Embedded
from rec_dist.layers.devices import suits_cpu_kernel
from rec_dist.layers.matmul import compute_dtype
from rec_dist.layers.pooling import spread, sum_lists

_KERNEL_MIN_NUMBERS = 1 << 18  # fewer stay in the cache from one of torch's passes to the next


def bi_interaction(x: Embedded) -> Tensor:
    """The sum of `e_i * e_j` over all pairs of fields, and of the features within a valued field. -> [batch, dim]"""
    across = _by_kernel(x.vectors, None)[0] if _suits_kernel(x.vectors) else _PairProducts.apply(x.vectors)
    return _with_lists(across, x)


def pairwise_dots(x: Embedded) -> Tensor:
    """FM's second-order term. -> [batch]"""
    return bi_interaction(x).sum(1)


def dots_and_flat(x: Embedded) -> tuple[Tensor, Tensor]:
    """`pairwise_dots(x)` and `x.flat`, sooner than one by one. The second may come as autocast would multiply it."""
    if not _suits_kernel(x.vectors):
        return pairwise_dots(x), x.flat
    across, flat = _by_kernel(x.vectors, compute_dtype(x.vectors))
    return _with_lists(across, x).sum(1), replace(x, vectors=flat.view(x.vectors.shape), raw=x.raw.to(flat)).flat


def field_aware_dots(x: Embedded) -> Tensor:
    """FFM's sum over all pairs of ids. Each id's vector is one block for each field that it may meet. -> [batch]"""
    fields = x.vectors.shape[1]
    dots = across_fields(x.vectors.unflatten(2, (fields, -1)))
    if not x.lists:
        return dots
    vectors, _, lengths, _ = x.lists
    positions = torch.arange(fields - len(lengths), fields, device=dots.device)
    own_fields = spread(positions, lengths.sum(1), len(vectors))
    blocks = vectors.unflatten(1, (fields, -1))
    own_blocks = blocks.gather(1, own_fields[:, None, None].expand(-1, 1, blocks.shape[2]))[:, 0]
    return dots + _within_lists(own_blocks, lengths).sum(1)


def across_fields(blocks: Tensor) -> Tensor:
    """The sum of `blocks[b, f, g] . blocks[b, g, f]` over f < g."""
    if is_exporting():  # ONNX Runtime is slow to transpose such small blocks
        fields, flat = blocks.shape[1], blocks.flatten(1, 2)
        f, g = map(torch.from_numpy, np.triu_indices(fields, 1))
        return (flat.index_select(1, f * fields + g) * flat.index_select(1, g * fields + f)).flatten(1).sum(1)
    if suits_cpu_kernel(blocks):
        from rec_dist.layers.cpu_field_aware import FieldAwareDots

        dots: Tensor = FieldAwareDots.apply(blocks)
        return dots
    return (blocks * blocks.transpose(1, 2)).sum(3).triu(1).sum((1, 2))


def squared_values(x: Embedded) -> Tensor:
    """The sum of the squared numbers that scale a row's ids, which are 1 for plain categories. -> [batch]"""
    batch, fields, _ = x.vectors.shape
    singles = fields - (len(x.lists.lengths) if x.lists else 0)
    total = x.vectors.new_full((batch,), singles) if x.scales is None else x.scales.square().sum(1)
    if not x.lists:
        return total
    _, scales, lengths, _ = x.lists
    return total + (lengths.sum(0) if scales is None else sum_lists(scales.square(), lengths).sum(1))


def _suits_kernel(vectors: Tensor) -> bool:
    return suits_cpu_kernel(vectors) and vectors.numel() >= _KERNEL_MIN_NUMBERS


def _by_kernel(vectors: Tensor, flat_dtype: torch.dtype | None) -> tuple[Tensor, Tensor]:
    from rec_dist.layers.cpu_pairs import ProductsAndFlat

    products, flat = ProductsAndFlat.apply(vectors, flat_dtype)
    return products, flat


def _with_lists(across: Tensor, x: Embedded) -> Tensor:
    return across + _within_lists(x.lists.vectors, x.lists.lengths) if x.lists and x.lists.valued else across


def _within_lists(entries: Tensor, lengths: Tensor) -> Tensor:
    return 0.5 * (sum_lists(entries, lengths).square() - sum_lists(entries.square(), lengths)).sum(1)


class _PairProducts(torch.autograd.Function):
    """(Square of the sum - sum of squares) / 2, with half the temporaries that autograd would make."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        total = vectors.sum(1)
        ctx.save_for_backward(vectors, total)
        return 0.5 * (total.square() - vectors.square().sum(1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        vectors, total = ctx.saved_tensors
        return torch.addcmul((total * grad)[:, None], vectors, grad[:, None], value=-1)
