"""`torch_kernels` for the CPU, compiled by numba for each vector width so that a row is a few SIMD instructions."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.batch import Rows
from rec_dist.embeddings.base import ADAGRAD_EPSILON

Floats = NDArray[np.float32]
_NO_ACCUMULATORS = np.zeros((0, 0), np.float32)
_compile = numba.njit(parallel=True, nogil=True, cache=True, error_model="numpy")


def gather(values: Tensor, offsets: Tensor, ids: Tensor) -> Rows:
    (fields, batch), dim = ids.shape, values.shape[1] - 1
    rows = Rows(torch.empty(batch, fields, dim), torch.empty(batch, fields))
    _use_torch_threads()
    _gather_kernel(dim)(values.numpy(), offsets.numpy(), ids.numpy(), rows.vectors.numpy(), rows.weights.numpy())
    return rows


def update(
    values: Tensor, accumulators: Tensor | None, offsets: Tensor, ids: Tensor, gradients: Rows, learning_rate: float
) -> None:
    _update_kernel(values.shape[1] - 1)(
        values.numpy(),
        _NO_ACCUMULATORS if accumulators is None else accumulators.numpy(),
        offsets.numpy(),
        ids.numpy(),
        gradients.vectors.contiguous().numpy(),
        gradients.weights.contiguous().numpy(),
        np.float32(learning_rate),
        _use_torch_threads(),
    )


def _use_torch_threads() -> int:
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    return threads


@cache
def _gather_kernel(dim: int) -> Callable[..., None]:
    def kernel(
        values: Floats, offsets: NDArray[np.int64], ids: NDArray[np.int32], vectors: Floats, weights: Floats
    ) -> None:
        for sample in numba.prange(ids.shape[1]):
            for field in range(len(ids)):
                row = np.uint64(offsets[field] + ids[field, sample])
                for column in range(dim):
                    vectors[sample, field, column] = values[row, column]
                weights[sample, field] = values[row, dim]

    return _compile(kernel)


@cache
def _update_kernel(dim: int) -> Callable[..., None]:
    def kernel(
        values: Floats,
        accumulators: Floats,
        offsets: NDArray[np.int64],
        ids: NDArray[np.int32],
        vector_grads: Floats,
        weight_grads: Floats,
        learning_rate: np.float32,
        threads: int,
    ) -> None:
        fields, batch = ids.shape
        slot_count = 4
        while slot_count < 4 * batch:
            slot_count *= 2
        # Fields share no rows, so threads take whole fields, and the result is the same for any number of them.
        for thread in numba.prange(threads):
            slots = np.empty(slot_count, np.int32)
            distinct = np.empty(batch, np.int32)
            totals = np.empty((batch, dim + 1), np.float32)
            for field in range(thread, fields, threads):
                for slot in range(slot_count):
                    slots[slot] = -1
                count = 0
                for sample in range(batch):
                    key = ids[field, sample]
                    slot = (key * 0x9E3779B1 >> 8) & (slot_count - 1)
                    while slots[slot] >= 0 and distinct[slots[slot]] != key:
                        slot = (slot + 1) & (slot_count - 1)
                    if slots[slot] < 0:
                        slots[slot], distinct[count] = count, key
                        for column in range(dim + 1):
                            totals[count, column] = 0
                        count += 1
                    entry = np.uint32(slots[slot])
                    for column in range(dim):
                        totals[entry, column] += vector_grads[sample, field, column]
                    totals[entry, dim] += weight_grads[sample, field]
                for entry in range(count):
                    row = np.uint64(offsets[field] + distinct[entry])
                    if len(accumulators):
                        for column in range(dim + 1):
                            accumulators[row, column] += totals[entry, column] ** 2
                            totals[entry, column] /= np.sqrt(accumulators[row, column]) + np.float32(ADAGRAD_EPSILON)
                    for column in range(dim + 1):
                        values[row, column] -= learning_rate * totals[entry, column]

    return _compile(kernel)
