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
from rec_dist.core.simd import LANES, exp, load, maximum, store, use_torch_threads, zeros

Floats = NDArray[np.float32]

_inline = numba.njit(inline="always")


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, scale: float) -> Tensor:
        batch, fields, _, heads, dim = projected.shape
        projected, attended = projected.contiguous(), torch.empty(batch, fields, heads, dim)
        ctx.save_for_backward(projected)
        ctx.scale = np.float32(scale)
        _forward_kernel(fields, heads, dim)(_flat(projected), _flat(attended), ctx.scale, use_torch_threads())
        return attended

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (projected,) = ctx.saved_tensors
        result = torch.empty_like(projected)
        kernel = _backward_kernel(*grad.shape[1:])
        kernel(_flat(projected), _flat(grad.contiguous()), _flat(result), ctx.scale, use_torch_threads())
        return result, None


def _flat(tensor: Tensor) -> Floats:
    return tensor.detach().numpy().reshape(-1)


@cache
def _forward_kernel(fields: int, heads: int, dim: int) -> Callable[..., None]:
    width, inner = -(-fields // LANES) * LANES, heads * dim

    def kernel(projected: Floats, attended: Floats, scale: np.float32, threads: int) -> None:
        batch = len(attended) // (fields * inner)
        for thread in numba.prange(threads):
            across = zeros(width)
            queries, outputs = np.zeros((dim, width), np.float32), np.empty((dim, width), np.float32)
            weights = np.empty((fields, width), np.float32)
            for row in range(batch * thread // threads, batch * (thread + 1) // threads):
                for head in range(heads):
                    q = row * fields * 3 * inner + head * dim
                    _transpose(queries, 0, width, projected, q, 3 * inner, fields, dim)
                    total = _exponentials(weights, queries, projected, q + inner, 3 * inner, fields, dim, scale, across)
                    for c in range(dim):
                        mixed = _mix(projected, q + 2 * inner + c, 3 * inner, weights, 0, width, fields, across)
                        store(outputs, c * width, mixed / total)
                    _transpose(attended, row * fields * inner + head * dim, inner, outputs, 0, width, dim, fields)

    return compile_kernel(kernel)


@cache
def _backward_kernel(fields: int, heads: int, dim: int) -> Callable[..., None]:
    width, inner = -(-fields // LANES) * LANES, heads * dim

    def kernel(projected: Floats, grad: Floats, result: Floats, scale: np.float32, threads: int) -> None:
        batch = len(grad) // (fields * inner)
        for thread in numba.prange(threads):
            across, along = zeros(width), zeros(dim)
            queries, output_grads = np.zeros((dim, width), np.float32), np.zeros((dim, width), np.float32)
            query_grads = np.empty((dim, width), np.float32)
            weights, score_grads = np.empty(fields * width, np.float32), np.empty(fields * width, np.float32)
            for row in range(batch * thread // threads, batch * (thread + 1) // threads):
                for head in range(heads):
                    q, o = row * fields * 3 * inner + head * dim, row * fields * inner + head * dim
                    k, v = q + inner, q + 2 * inner
                    _transpose(queries, 0, width, projected, q, 3 * inner, fields, dim)
                    _transpose(output_grads, 0, width, grad, o, inner, fields, dim)
                    share = (across + 1) / _exponentials(
                        weights, queries, projected, k, 3 * inner, fields, dim, scale, across
                    )
                    mean = across
                    for key in range(fields):
                        weight = load(weights, key * width, across) * share
                        weight_grad = _mix(projected, v + key * 3 * inner, 1, output_grads, 0, width, dim, across)
                        store(weights, key * width, weight)
                        store(score_grads, key * width, weight_grad)
                        mean = mean + weight * weight_grad
                    for at in range(0, fields * width, width):
                        store(
                            score_grads, at, (load(score_grads, at, across) - mean) * load(weights, at, across) * scale
                        )
                    for c in range(dim):
                        store(
                            query_grads,
                            c * width,
                            _mix(projected, k + c, 3 * inner, score_grads, 0, width, fields, across),
                        )
                    _transpose(result, q, 3 * inner, query_grads, 0, width, dim, fields)
                    for key in range(fields):
                        at = key * 3 * inner
                        store(result, k + at, _mix(score_grads, key * width, 1, projected, q, 3 * inner, fields, along))
                        store(result, v + at, _mix(weights, key * width, 1, grad, o, inner, fields, along))

    return compile_kernel(kernel)


@_inline
def _mix(
    numbers: Floats, first: int, step: int, vectors: Floats, start: int, stride: int, count: int, zero: Any
) -> Any:
    """The sum of `count` vectors, each times its number. Two sums side by side halve the wait for each addition."""
    even, odd = zero, zero
    for n in range(0, count - 1, 2):
        even = even + load(vectors, start + n * stride, zero) * numbers[np.uint64(first + n * step)]
        odd = odd + load(vectors, start + (n + 1) * stride, zero) * numbers[np.uint64(first + (n + 1) * step)]
    if count % 2:
        even = even + load(vectors, start + (count - 1) * stride, zero) * numbers[np.uint64(first + (count - 1) * step)]
    return even + odd


@_inline
def _exponentials(
    weights: Floats,
    queries: Floats,
    keys: Floats,
    first: int,
    stride: int,
    fields: int,
    dim: int,
    scale: Any,
    zero: Any,
) -> Any:
    """Fill `weights` [keys, queries] with the softmax's numerators, and return its denominators."""
    width, highest, total = queries.shape[1], zero - np.inf, zero
    for key in range(fields):
        scores = _mix(keys, first + key * stride, 1, queries, 0, width, dim, zero) * scale
        store(weights, key * width, scores)
        highest = maximum(highest, scores)
    for key in range(fields):
        numerators = exp(load(weights, key * width, zero) - highest)
        store(weights, key * width, numerators)
        total = total + numerators
    return total


@_inline
def _transpose(
    target: Floats, at: int, step: int, source: Floats, start: int, stride: int, rows: int, columns: int
) -> None:
    for row in range(rows):
        for column in range(columns):  # as vectors of one, or LLVM would turn to scatter instructions, which are slower
            store(target, at + column * step + row, load(source, start + row * stride + column, zeros(1)))
