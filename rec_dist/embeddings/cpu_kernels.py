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
from rec_dist.embeddings.simd import add_row, copy_row, prefetch

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]

_TILE = 32  # samples gathered together, so that each field's ids are read a cache line at a time
_AHEAD = 16  # rows between asking for a cache line and using it
_LINE = 16  # floats in a cache line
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
    allowed = torch.get_num_threads()
    threads = min(allowed, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != allowed:  # numba's first use gives OpenMP, which torch shares, all the cores
        torch.set_num_threads(allowed)
    return threads


@cache
def _gather_kernel(dim: int) -> Callable[..., None]:
    def kernel(values: Floats, offsets: Offsets, ids: Ids, vectors: Floats, weights: Floats) -> None:
        fields, batch = ids.shape
        for tile in numba.prange(-(-batch // _TILE)):
            for field in range(fields):
                for sample in range(tile * _TILE, min(batch, (tile + 1) * _TILE)):
                    row = offsets[field] + ids[field, np.uint64(sample)]
                    copy_row(vectors, (sample * fields + field) * dim, values, row * (dim + 1), dim)
                    copy_row(weights, sample * fields + field, values, row * (dim + 1) + dim, 1)

    return _compile(kernel)


@cache
def _update_kernel(dim: int) -> Callable[..., None]:
    width = dim + 1

    def kernel(
        values: Floats,
        accumulators: Floats,
        offsets: Offsets,
        ids: Ids,
        vector_grads: Floats,
        weight_grads: Floats,
        learning_rate: np.float32,
        threads: int,
    ) -> None:
        fields, batch = ids.shape
        # Fields share no rows, so threads take whole fields, and the result is the same for any number of them.
        for thread in numba.prange(threads):
            for field in range(thread, fields, threads):
                distinct, entries = _deduplicate(ids[field])
                totals = np.zeros(len(distinct) * width, np.float32)
                for sample in range(batch):
                    mention, total = sample * fields + field, entries[sample] * width
                    prefetch(vector_grads, (mention + _AHEAD * fields) * dim)
                    add_row(totals, total, vector_grads, mention * dim, dim)
                    add_row(totals, total + dim, weight_grads, mention, 1)
                starts = _row_starts(distinct, offsets[field], width)
                if len(accumulators):
                    states = np.empty(len(totals), np.float32)
                    for entry in range(len(distinct)):
                        _prefetch_row(accumulators, starts[entry + _AHEAD], width)
                        copy_row(states, entry * width, accumulators, starts[entry], width)
                    _adagrad(totals, states)
                    for entry in range(len(distinct)):
                        copy_row(accumulators, starts[entry], states, entry * width, width)
                for at in range(len(totals)):
                    totals[at] *= -learning_rate
                for entry in range(len(distinct)):
                    _prefetch_row(values, starts[entry + _AHEAD], width)
                    add_row(values, starts[entry], totals, entry * width, width)

    return _compile(kernel)


@numba.njit(cache=True)
def _deduplicate(ids: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, and each id's place among them, by a hash table that stays in the cache."""
    size = 4
    while size < 4 * len(ids):
        size *= 2
    slots = np.full(size, -1, np.int32)
    distinct, entries, count = np.empty_like(ids), np.empty_like(ids), 0
    for sample in range(len(ids)):
        slot = np.uint64((ids[sample] * 0x9E3779B97F4A7C1 >> 28) & (size - 1))
        while slots[slot] >= 0 and distinct[np.uint32(slots[slot])] != ids[sample]:
            slot = (slot + np.uint64(1)) & np.uint64(size - 1)
        if slots[slot] < 0:
            slots[slot], distinct[count] = count, ids[sample]
            count += 1
        entries[sample] = slots[slot]
    return distinct[:count], entries


@numba.njit(cache=True)
def _row_starts(ids: Ids, offset: int, width: int) -> Offsets:
    """Where the ids' rows start in the table, then `_AHEAD` zeros for prefetching to run into."""
    starts = np.zeros(len(ids) + _AHEAD, np.int64)
    for entry in range(len(ids)):
        starts[entry] = (offset + ids[entry]) * width
    return starts


@numba.njit(cache=True, inline="always")
def _prefetch_row(table: Floats, start: int, width: int) -> None:
    for column in range(0, width, _LINE):
        prefetch(table, start + column)


@numba.njit(cache=True, error_model="numpy")
def _adagrad(gradients: Floats, states: Floats) -> None:
    for at in range(len(gradients)):
        states[at] += gradients[at] * gradients[at]
        gradients[at] /= np.sqrt(states[at]) + np.float32(ADAGRAD_EPSILON)
