import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rec_dist.layers.matmul import compute_dtype, matmul


def sampled_softmax_losses(queries: Tensor, true: Tensor, negatives: Tensor, shifts: Tensor, places: Tensor) -> Tensor:
    """Each row's cross-entropy of its `true` logit against those of the shared `negatives` [count, dim].

    `shifts` are added to the negatives' logits. `places` has each row's target among them, or -1, and it is left out.
    """
    return softplus(_LogSumExp.apply(queries, negatives, shifts, places) - true)


class _LogSumExp(torch.autograd.Function):
    """The logits are the step's largest tensor, so one buffer serves from their product to their gradient."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, negatives: Tensor, shifts: Tensor, places: Tensor) -> Tensor:
        dtype, places = compute_dtype(queries), places[:, None]
        queries, negatives = queries.to(dtype), negatives.to(dtype)
        logits = matmul(queries, negatives.T).to(shifts).add_(shifts)
        logits.scatter_add_(1, places.clamp(min=0), torch.where(places < 0, 0.0, -math.inf).to(logits))
        highest = logits.amax(1, keepdim=True).clamp_(min=-1e30)  # the one negative may be the target
        totals = logits.sub_(highest).exp_().sum(1, keepdim=True).clamp_(min=1)
        ctx.save_for_backward(queries, negatives, logits.to(dtype), totals)
        return (highest + totals.log())[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, negatives, numerators, totals = ctx.saved_tensors
        scales = grad[:, None] / totals
        return (
            matmul(numerators, negatives) * scales,
            matmul((queries * scales).to(queries).T, numerators).T,
            None,
            None,
        )
