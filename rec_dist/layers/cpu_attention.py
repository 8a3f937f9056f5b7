"""Self-attention among some dozens of fields, where torch's CPU kernels spend their time on everything but sums.

One head of one row is done at a time, inside the first-level cache. A SIMD vector spans the queries, so the softmax
over keys needs no sum across a vector, and each matrix product is a sum of vectors times numbers.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.kernels import compile_kernel
from rec_dist.core.simd import LANES, as_array, exp, load, maximum, store, use_torch_threads, zeros

Floats = NDArray[np.float32]

_inline = numba.njit(inline="always")


class Attention(torch.autograd.Function):
    """It computes in fp32, also from and to bf16."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, scale: float) -> Tensor:
        batch, fields, _, heads, dim = projected.shape
        ctx.save_for_backward(projected)
        ctx.scale = np.float32(scale)
        attended = projected.new_empty(batch, fields, heads, dim)
        _forward_kernel(fields, heads, dim)(as_array(projected), ctx.scale, use_torch_threads(), as_array(attended))
        return attended

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (projected,) = ctx.saved_tensors
        result, kernel = projected.new_empty(projected.shape), _backward_kernel(*grad.shape[1:])
        kernel(as_array(projected), ctx.scale, use_torch_threads(), as_array(grad), as_array(result))
        return result, None


@cache
def _forward_kernel(fields: int, heads: int, dim: int) -> Callable[..., None]:
    width, inner = -(-fields // LANES) * LANES, heads * dim

    def kernel(projected: NDArray[Any], scale: np.float32, threads: int, attended: NDArray[Any]) -> None:
        batch = len(projected)
        for thread in numba.prange(threads):
            across, along = zeros(width), zeros(dim)
            plain, keys, values = _scratch(fields * dim), _scratch(fields * dim), _scratch(fields * dim)
            queries, outputs, weights = _scratch(dim * width), _scratch(dim * width), _scratch(fields * width)
            for row in range(batch * thread // threads, batch * (thread + 1) // threads):
                for head in range(heads):
                    q, o = row * fields * 4 * inner + head * dim, row * fields * inner + head * dim
                    _copy(plain, 0, dim, projected, q, 4 * inner, fields, along)
                    _copy(keys, 0, dim, projected, q + inner, 4 * inner, fields, along)
                    _copy(values, 0, dim, projected, q + 2 * inner, 4 * inner, fields, along)
                    _transpose(queries, width, plain, dim, fields, dim)
                    total = _exponentials(weights, queries, width, keys, fields, dim, scale, across)
                    for c in range(dim):
                        store(outputs, c * width, _mix(values, c, dim, weights, width, fields, across) / total)
                    _transpose(plain, dim, outputs, width, dim, fields)
                    for field in range(fields):
                        residual = load(projected, q + (4 * field + 3) * inner, along)
                        store(attended, o + field * inner, load(plain, field * dim, along) + residual)

    return compile_kernel(kernel)


@cache
def _backward_kernel(fields: int, heads: int, dim: int) -> Callable[..., None]:
    width, inner = -(-fields // LANES) * LANES, heads * dim

    def kernel(
        projected: NDArray[Any], scale: np.float32, threads: int, grad: NDArray[Any], result: NDArray[Any]
    ) -> None:
        batch = len(projected)
        for thread in numba.prange(threads):
            across, along = zeros(width), zeros(dim)
            plain, keys, values = _scratch(fields * dim), _scratch(fields * dim), _scratch(fields * dim)
            grads, queries, output_grads = _scratch(fields * dim), _scratch(dim * width), _scratch(dim * width)
            query_grads = _scratch(dim * width)
            weights, score_grads = _scratch(fields * width), _scratch(fields * width)
            for row in range(batch * thread // threads, batch * (thread + 1) // threads):
                for head in range(heads):
                    q, o = row * fields * 4 * inner + head * dim, row * fields * inner + head * dim
                    _copy(plain, 0, dim, projected, q, 4 * inner, fields, along)
                    _copy(keys, 0, dim, projected, q + inner, 4 * inner, fields, along)
                    _copy(values, 0, dim, projected, q + 2 * inner, 4 * inner, fields, along)
                    _copy(grads, 0, dim, grad, o, inner, fields, along)
                    _transpose(queries, width, plain, dim, fields, dim)
                    _transpose(output_grads, width, grads, dim, fields, dim)
                    share = (across + 1) / _exponentials(weights, queries, width, keys, fields, dim, scale, across)
                    mean = across
                    for key in range(fields):
                        weight = load(weights, key * width, across) * share
                        weight_grad = _mix(values, key * dim, 1, output_grads, width, dim, across)
                        store(weights, key * width, weight)
                        store(score_grads, key * width, weight_grad)
                        mean = mean + weight * weight_grad
                    for at in range(0, fields * width, width):
                        store(
                            score_grads, at, (load(score_grads, at, across) - mean) * load(weights, at, across) * scale
                        )
                    for c in range(dim):
                        store(query_grads, c * width, _mix(keys, c, dim, score_grads, width, fields, across))
                    for key in range(fields):
                        at = q + key * 4 * inner
                        store(result, at + inner, _mix(score_grads, key * width, 1, plain, dim, fields, along))
                        store(result, at + 2 * inner, _mix(weights, key * width, 1, grads, dim, fields, along))
                    _transpose(plain, dim, query_grads, width, dim, fields)
                    _copy(result, q, 4 * inner, plain, 0, dim, fields, along)
                    _copy(result, q + 3 * inner, 4 * inner, grads, 0, dim, fields, along)

    return compile_kernel(kernel)


@numba.njit(cache=True)
def _scratch(size: int) -> Floats:
    return np.zeros(size, np.float32)


@_inline
def _mix(numbers: Floats, first: int, step: int, vectors: Floats, stride: int, count: int, zero: Any) -> Any:
    """The sum of `count` vectors, each times its number. Two sums side by side halve the wait for each addition."""
    even, odd = zero, zero
    for n in range(0, count - 1, 2):
        even = even + load(vectors, n * stride, zero) * numbers[np.uint64(first + n * step)]
        odd = odd + load(vectors, (n + 1) * stride, zero) * numbers[np.uint64(first + (n + 1) * step)]
    if count % 2:
        even = even + load(vectors, (count - 1) * stride, zero) * numbers[np.uint64(first + (count - 1) * step)]
    return even + odd


@_inline
def _exponentials(
    weights: Floats, queries: Floats, width: int, keys: Floats, fields: int, dim: int, scale: Any, zero: Any
) -> Any:
    """Fill `weights` [keys, queries] with the softmax's numerators, and return its denominators."""
    highest, total = zero - np.inf, zero
    for key in range(fields):
        scores = _mix(keys, key * dim, 1, queries, width, dim, zero) * scale
        store(weights, key * width, scores)
        highest = maximum(highest, scores)
    for key in range(fields):
        numerators = exp(load(weights, key * width, zero) - highest)
        store(weights, key * width, numerators)
        total = total + numerators
    return total


@_inline
def _copy(
    target: NDArray[Any], at: int, step: int, source: NDArray[Any], start: int, stride: int, rows: int, like: Any
) -> None:
    for row in range(rows):
        store(target, at + row * step, load(source, start + row * stride, like))


@_inline
def _transpose(target: Floats, step: int, source: Floats, stride: int, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):  # as vectors of one, or LLVM would turn to scatter instructions, which are slower
            store(target, column * step + row, load(source, row * stride + column, zeros(1)))
