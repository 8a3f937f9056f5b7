"""The GRU and DIEN's AUGRU, on packed lists."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from rec_dist.layers.matmul import Linear, compute_dtype, matmul, with_round_rows

RECURRENCE = "rec_dist::Recurrence"  # in an export's graph, until a loop takes its place


class GRU(nn.Module):
    """`h <- (1 - a u) h + a u tanh(W x + r (U h) + b)` from `h = 0`, where the attention `a` is 1 if not given.

    The rows of both weights are those of the update gate `u`, the reset gate `r`, and the candidate.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs = Linear(width, 3 * width)
        self.recurrent = nn.Parameter(torch.cat([nn.init.orthogonal_(torch.empty(width, width)) for _ in range(3)]))

    def forward(self, packed: Tensor, sizes: Tensor, attention: Tensor | None = None) -> Tensor:
        """The state after each entry. [ids, width] -> the same"""
        attention = packed.new_ones(len(packed), 1) if attention is None else attention
        inputs, products = self.inputs(with_round_rows(packed))[: len(packed)].to(packed.dtype), compute_dtype(packed)
        if is_exporting():
            operands = inputs, self.recurrent.T, attention, sizes
            return torch.onnx.ops.symbolic(RECURRENCE, operands, dtype=packed.dtype, shape=packed.shape, version=1)
        with torch.autocast(packed.device.type, enabled=False):
            states: Tensor = _Recurrence.apply(inputs, self.recurrent, attention.to(inputs), sizes.tolist(), products)
        return states


class _Recurrence(torch.autograd.Function):
    """Most steps have few live rows, so their cost is the number of operations. All that can wait is done at once."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, attention: Tensor, sizes: list[int], products: Any) -> Tensor:
        width = weight.shape[1]
        gates, candidates = inputs[:, : 2 * width].clone(), inputs[:, 2 * width :].clone()
        recurrent, states = torch.empty_like(inputs), torch.empty_like(candidates)
        from_state, transposed = recurrent.split(2 * width, 1), weight.T.contiguous()
        by_step = [gates, *gates.split(width, 1), candidates, recurrent, *from_state, attention, states]
        state, befores = inputs.new_zeros(sizes[0], width), []
        for both, update, reset, candidate, mixed, for_gates, for_candidate, share, new in _steps(by_step, sizes):
            befores.append(state[: len(new)])
            torch.mm(befores[-1], transposed, out=mixed)
            both.add_(for_gates).sigmoid_()
            candidate.addcmul_(reset, for_candidate).tanh_()
            state = torch.lerp(befores[-1], candidate, update * share, out=new)
        ctx.save_for_backward(weight, attention, gates, candidates, from_state[1], torch.cat(befores))
        ctx.sizes, ctx.products = sizes, products
        return states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        weight, attention, gates, candidates, from_state, before = ctx.saved_tensors
        (update, reset), grad = gates.chunk(2, 1), grad.clone(memory_format=torch.contiguous_format)
        taken, moved = update * attention, (candidates - before).mul_(update)
        # A state's gradient, times these, is that of the sums inside the two gates and of the candidate's `U h`.
        to_candidate = torch.ops.aten.tanh_backward(taken, candidates)
        factors = grad.new_empty(len(grad), 3, grad.shape[1])
        torch.mul(moved * attention, 1 - update, out=factors[:, 0])
        torch.mul(to_candidate, reset, out=factors[:, 2])
        torch.mul(factors[:, 2] * from_state, 1 - reset, out=factors[:, 1])
        steps = _steps([grad, grad[:, None], factors, factors.flatten(1), 1 - taken], ctx.sizes)
        for step in reversed(range(len(steps))):
            now, for_each_factor, scaled, flat, kept = steps[step]
            scaled.mul_(for_each_factor)
            if step:
                steps[step - 1][0][: len(now)].addcmul_(now, kept).addmm_(flat, weight)
        weight_grad = matmul(
            with_round_rows(factors.flatten(1).to(ctx.products)).T, with_round_rows(before.to(ctx.products))
        )
        torch.mul(grad, to_candidate, out=factors[:, 2])
        return factors.flatten(1), weight_grad, (grad * moved).sum(1, keepdim=True), None, None


def _steps(tensors: list[Tensor], sizes: list[int]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split_with_sizes(sizes) for tensor in tensors), strict=True))
