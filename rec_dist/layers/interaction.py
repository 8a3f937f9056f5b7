from typing import Any

import torch
from torch import Tensor


def pairwise_dots(vectors: Tensor) -> Tensor:
    """FM's second-order term: the sum of dot products over all pairs of fields. [batch, fields, dim] -> [batch]"""
    dots: Tensor = _PairwiseDots.apply(vectors)
    return dots


class _PairwiseDots(torch.autograd.Function):
    """(Square of the sum - sum of squares) / 2, with one temporary of the input's size where autograd makes four."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        total = vectors.sum(1)
        ctx.save_for_backward(vectors, total)
        squares: Tensor = torch.linalg.vector_norm(vectors.flatten(1), dim=1).square()
        return 0.5 * (total.square().sum(1) - squares)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        vectors, total = ctx.saved_tensors
        return torch.addcmul((total * grad[:, None])[:, None], vectors, grad[:, None, None], value=-1)
