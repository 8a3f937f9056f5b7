"""Bilinear and quadratic forms over many columns, a cache-sized slice of columns at a time.

Inputs are [features, columns]. The products of feature pairs are made afresh in the backward pass, never stored.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting

from rec_dist.layers.matmul import compute_dtype, matmul

_SLICE_BYTES = {"cpu": 4 << 20, "cuda": 256 << 20}


def bilinear_forms(weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`out[h, n] = sum(weight[h, i, j] * a[i, n] * b[j, n])`"""
    dtype = compute_dtype(b)
    out: Tensor = _Bilinear.apply(weight.flatten(1).to(dtype), a.to(dtype), b.to(dtype))
    return out


def quadratic_forms(weight: Tensor, x: Tensor) -> Tensor:
    """`bilinear_forms(weight, x, x)` at half the cost: each pair of features is multiplied once."""
    dtype = compute_dtype(x)
    out: Tensor = _Quadratic.apply(_by_rotation(weight).flatten(1).to(dtype), x.to(dtype))
    return out


def _by_rotation(weight: Tensor) -> Tensor:
    """[h, i, j] -> [h, s, i], the whole weight of `x[i] * x[i + s]` with indices wrapping round."""
    features = weight.shape[1]
    first = torch.arange(features, device=weight.device)
    shifts = first[: features // 2 + 1, None]
    listed_twice = 2 * shifts % features == 0
    return (weight + weight.mT)[:, first, (first + shifts) % features] * torch.where(listed_twice, 0.5, 1.0)


def _rotations(x: Tensor) -> Tensor:
    """[i, n] -> a view [s, i, n] of `x[i + s]`."""
    features = len(x)
    if is_exporting():
        return x[(torch.arange(features) + torch.arange(features // 2 + 1)[:, None]) % features]
    return torch.cat([x, x[: features // 2]]).unfold(0, features, 1).mT


def _slices(weight: Tensor, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    if is_exporting():
        return iter([tensors])
    columns = max(64, _SLICE_BYTES[weight.device.type] // weight[0].nbytes // 64 * 64)
    return zip(*(tensor.split(columns, dim=1) for tensor in tensors), strict=True)


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(weight, a, b)
        return torch.cat([matmul(weight, (a[:, None] * b).flatten(0, 1)) for a, b in _slices(weight, a, b)], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, *inputs = ctx.saved_tensors
        weight_grad, a_grads, b_grads = _accumulator(weight), [], []
        transposed = weight.T.contiguous()
        for g, a, b in _slices(weight, grad, *inputs):
            weight_grad += matmul(g, (a[:, None] * b).flatten(0, 1).T)
            pair_grads = matmul(transposed, g).unflatten(0, (len(a), len(b)))
            a_grads.append((pair_grads * b).sum(1))
            b_grads.append(pair_grads.mul_(a[:, None]).sum(0))
        return weight_grad, torch.cat(a_grads, dim=1), torch.cat(b_grads, dim=1)


class _Quadratic(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(weight, x)
        return torch.cat([matmul(weight, (x * _rotations(x)).flatten(0, 1)) for (x,) in _slices(weight, x)], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        weight, whole = ctx.saved_tensors
        weight_grad, x_grads = _accumulator(weight), []
        transposed = weight.T.contiguous()
        features = len(whole)
        first = torch.arange(features, device=whole.device)
        shifts = first[: features // 2 + 1, None]
        as_second = (shifts * features + (first - shifts) % features).flatten()  # where x[i] is the second factor
        for g, x in _slices(weight, grad, whole):
            rotations = _rotations(x)
            weight_grad += matmul(g, (x * rotations).flatten(0, 1).T)
            pair_grads = matmul(transposed, g).view(rotations.shape)
            x_grad = (pair_grads * x).flatten(0, 1).index_select(0, as_second).view(rotations.shape)
            x_grads.append(x_grad.addcmul_(pair_grads, rotations).sum(0))
        return weight_grad, torch.cat(x_grads, dim=1)


def _accumulator(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight, dtype=torch.promote_types(weight.dtype, torch.float32))
