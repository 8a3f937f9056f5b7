"""`activation_unit.with_products` in one pass each way, where torch would cast, pad, repeat, multiply and join."""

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


class WithProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, entries: Tensor, candidates: Tensor, lengths: Tensor, rows: int, dtype: torch.dtype
    ) -> Tensor:
        ctx.arrays = [as_array(tensor) for tensor in (entries, candidates, lengths, lengths.cumsum(0))]
        pairs = torch.empty(rows, 2 * entries.shape[1], dtype=dtype)
        pairs[len(entries) :] = 0
        use_torch_threads()
        _forward_kernel(entries.shape[1])(*ctx.arrays, as_array(pairs))
        return pairs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        entry_grads, candidate_grads = (torch.empty(array.shape) for array in ctx.arrays[:2])
        kernel = _backward_kernel(entry_grads.shape[1])
        kernel(*ctx.arrays, as_array(grad), entry_grads.numpy(), candidate_grads.numpy())
        return entry_grads, candidate_grads, None, None, None


@cache
def _forward_kernel(dim: int) -> Callable[..., None]:
    def kernel(entries: Floats, candidates: Floats, lengths: Bounds, ends: Bounds, pairs: NDArray[Any]) -> None:
        for row in numba.prange(len(lengths)):
            candidate = load(candidates, np.int64(row) * dim, zeros(dim))
            for entry in range(ends[row] - lengths[row], ends[row]):
                vector = load(entries, entry * dim, candidate)
                store(pairs, 2 * entry * dim, vector)
                store(pairs, (2 * entry + 1) * dim, vector * candidate)

    return compile_kernel(kernel)


@cache
def _backward_kernel(dim: int) -> Callable[..., None]:
    def kernel(
        entries: Floats,
        candidates: Floats,
        lengths: Bounds,
        ends: Bounds,
        grad: NDArray[Any],
        entry_grads: Floats,
        candidate_grads: Floats,
    ) -> None:
        for row in numba.prange(len(lengths)):
            total = zeros(dim)
            candidate = load(candidates, np.int64(row) * dim, total)
            for entry in range(ends[row] - lengths[row], ends[row]):
                of_product = load(grad, (2 * entry + 1) * dim, total)
                store(entry_grads, entry * dim, load(grad, 2 * entry * dim, total) + of_product * candidate)
                total = total + of_product * load(entries, entry * dim, total)
            store(candidate_grads, np.int64(row) * dim, total)

    return compile_kernel(kernel)
