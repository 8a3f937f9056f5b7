"""`interaction`'s pair products, and the vectors as an MLP takes them, in one pass each way."""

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


class ProductsAndFlat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, flat_dtype: torch.dtype | None) -> tuple[Tensor, Tensor]:
        """Without a `flat_dtype`, the second result has no columns."""
        batch, fields, dim = vectors.shape
        totals = torch.empty(batch, dim)
        ctx.save_for_backward(vectors, totals)
        products = torch.empty(batch, dim)
        flat = torch.empty(batch, fields * dim if flat_dtype else 0, dtype=flat_dtype)
        use_torch_threads()
        _forward_kernel(dim)(*map(as_array, (vectors, totals, products, flat)))
        return products, flat

    @staticmethod
    def backward(ctx: Any, product_grads: Tensor, flat_grads: Tensor) -> tuple[Tensor, None]:
        vectors, totals = ctx.saved_tensors
        result = torch.empty(vectors.shape)
        _backward_kernel(result.shape[2])(*map(as_array, (vectors, totals, product_grads, flat_grads, result)))
        return result, None


@cache
def _forward_kernel(dim: int) -> Callable[..., None]:
    def kernel(vectors: Floats, totals: Floats, products: Floats, flat: NDArray[Any]) -> None:
        batch, fields, _ = vectors.shape
        for row in numba.prange(batch):
            total, pairs = zeros(dim), zeros(dim)
            for field in range(fields):
                at = (np.int64(row) * fields + field) * dim
                vector = load(vectors, at, total)
                pairs, total = pairs + vector * total, total + vector
                if flat.size:
                    store(flat, at, vector)
            store(totals, np.int64(row) * dim, total)
            store(products, np.int64(row) * dim, pairs)

    return compile_kernel(kernel)


@cache
def _backward_kernel(dim: int) -> Callable[..., None]:
    def kernel(
        vectors: Floats, totals: Floats, product_grads: Floats, flat_grads: NDArray[Any], result: Floats
    ) -> None:
        batch, fields, _ = vectors.shape
        for row in numba.prange(batch):
            total = load(totals, np.int64(row) * dim, zeros(dim))
            of_products = load(product_grads, np.int64(row) * dim, total)
            for field in range(fields):
                at = (np.int64(row) * fields + field) * dim
                grad = (total - load(vectors, at, total)) * of_products
                store(result, at, grad + load(flat_grads, at, total) if flat_grads.size else grad)

    return compile_kernel(kernel)
