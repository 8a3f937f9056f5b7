"""`pooling.weighted_sums` and `dots_with_rows` in one pass each way, where torch would write out every product."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.kernels import compile_kernel
from rec_dist.core.simd import as_array, load, store, use_torch_threads, zeros

Floats = NDArray[np.float32]
Bounds = NDArray[np.int64]


class WeightedSums(torch.autograd.Function):
    """Of entries [ids, 1 or heads, dim]."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, entries: Tensor, lengths: Tensor) -> Tensor:
        ctx.arrays = [as_array(tensor) for tensor in (weights, entries, lengths, lengths.cumsum(0))]
        sums = torch.empty(len(lengths), weights.shape[1], entries.shape[2])
        use_torch_threads()
        _forward_kernel(entries.shape[2])(*ctx.arrays, sums.numpy())
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        weight_grads, entry_grads = (torch.empty(array.shape) for array in ctx.arrays[:2])
        kernel = _backward_kernel(grad.shape[2])
        kernel(*ctx.arrays, as_array(grad), weight_grads.numpy(), entry_grads.numpy())
        return weight_grads, entry_grads, None


def dots_with_rows(entries: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
    dots = torch.empty(entries.shape[:2])
    use_torch_threads()
    _dots(*map(as_array, (entries, rows, lengths, lengths.cumsum(0), dots)))
    return dots


@cache
def _forward_kernel(dim: int) -> Callable[..., None]:
    def kernel(weights: Floats, entries: Floats, lengths: Bounds, ends: Bounds, sums: Floats) -> None:
        heads, parts = weights.shape[1], entries.shape[1]
        for row in numba.prange(len(lengths)):
            for head in range(heads):
                total, part = zeros(dim), min(head, parts - 1)
                for entry in range(ends[row] - lengths[row], ends[row]):
                    total = total + load(entries, (entry * parts + part) * dim, total) * weights[entry, head]
                store(sums, (np.int64(row) * heads + head) * dim, total)

    return compile_kernel(kernel)


@cache
def _backward_kernel(dim: int) -> Callable[..., None]:
    def kernel(
        weights: Floats,
        entries: Floats,
        lengths: Bounds,
        ends: Bounds,
        grad: Floats,
        weight_grads: Floats,
        result: Floats,
    ) -> None:
        heads, parts = weights.shape[1], entries.shape[1]
        for row in numba.prange(len(lengths)):
            for entry in range(ends[row] - lengths[row], ends[row]):
                for part in range(parts):
                    total = zeros(dim)
                    for head in range(part, heads, parts):
                        total = total + load(grad, (np.int64(row) * heads + head) * dim, total) * weights[entry, head]
                        weight_grads[entry, head] = _dot(grad[row, head], entries[entry, part])
                    store(result, (entry * parts + part) * dim, total)

    return compile_kernel(kernel)


@compile_kernel
def _dots(entries: Floats, rows: Floats, lengths: Bounds, ends: Bounds, dots: Floats) -> None:
    for row in numba.prange(len(lengths)):
        for entry in range(ends[row] - lengths[row], ends[row]):
            for head in range(dots.shape[1]):
                dots[entry, head] = _dot(rows[row, head], entries[entry, head])


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _dot(left: Floats, right: Floats) -> np.float32:
    total = np.float32(0)
    for n in range(len(left)):
        total += left[n] * right[n]
    return total
