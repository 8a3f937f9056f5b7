"""FFM's sum of `blocks[b, f, g] . blocks[b, g, f]` over f < g, in one pass each way. torch would copy a transpose."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.kernels import compile_kernel
from rec_dist.core.simd import empty, load, store, use_torch_threads, zeros

Floats = NDArray[np.float32]


class FieldAwareDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocks: Tensor) -> Tensor:
        blocks, sums = blocks.contiguous(), empty(len(blocks), blocks.shape[3])
        ctx.save_for_backward(blocks)
        use_torch_threads()
        _forward_kernel(blocks.shape[3])(blocks.detach().numpy(), sums.numpy())
        return sums.sum(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        blocks = ctx.saved_tensors[0].detach()
        result = empty(*blocks.shape)
        _backward_kernel(blocks.shape[3])(blocks.numpy(), grad.contiguous().numpy(), result.numpy())
        return result


@cache
def _forward_kernel(dim: int) -> Callable[..., None]:
    def kernel(blocks: Floats, sums: Floats) -> None:
        batch, fields, _, _ = blocks.shape
        for row in numba.prange(batch):
            first, total = np.int64(row) * fields, zeros(dim)
            for f in range(fields):
                part = zeros(dim)
                for g in range(f):
                    mine, partner = ((first + f) * fields + g) * dim, ((first + g) * fields + f) * dim
                    part = part + load(blocks, mine, part) * load(blocks, partner, part)
                total = total + part
            store(sums, np.int64(row) * dim, total)

    return compile_kernel(kernel)


@cache
def _backward_kernel(dim: int) -> Callable[..., None]:
    def kernel(blocks: Floats, grad: Floats, result: Floats) -> None:
        batch, fields, _, _ = blocks.shape
        for row in numba.prange(batch):
            first, zero, scale = np.int64(row) * fields, zeros(dim), grad[row]
            for f in range(fields):
                for g in range(fields):
                    partner = load(blocks, ((first + g) * fields + f) * dim, zero)
                    store(result, ((first + f) * fields + g) * dim, partner * scale)
                store(result, ((first + f) * fields + f) * dim, zero)

    return compile_kernel(kernel)
