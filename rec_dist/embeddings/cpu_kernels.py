"""`torch_kernels` for the CPU, compiled by numba for each vector width so that a row is a few SIMD instructions."""

from collections.abc import Callable
from functools import cache, lru_cache

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.kernels import compile_kernel
from rec_dist.core.simd import empty, load, prefetch, store, use_torch_threads, zeros
from rec_dist.embeddings.rules import BETA1, BETA2, Step

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]

_TILE = 32  # samples gathered together, so that each group's ids are read a cache line at a time
_AHEAD = 16  # rows between asking for a cache line and using it
_WEIGHTS_AHEAD = 256  # the same for rows of one weight, which take a few cycles each
_LINE = 16  # floats in a cache line
_PART_IDS = 4096  # few enough that their hash table stays in the cache
_SWEPT_ROWS = 16  # with fewer rows than this for each id, updating every weight is quicker than finding the named ones
_SWEEP = 4096  # weights at a time, which stay in the cache
_NO_STATE = torch.zeros(0, 0)


def gather(values: Tensor, offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    (groups, count), dim = ids.shape, values.shape[1] - 1
    vectors, weights = empty(count, groups, dim), empty(count, groups)
    use_torch_threads()
    _gather_kernel(dim)(values.numpy(), offsets.numpy(), ids.numpy(), vectors.numpy(), weights.numpy())
    return vectors, weights


def update(
    step: Step,
    values: Tensor,
    states: dict[str, Tensor],
    offsets: Tensor,
    ids: Tensor,
    vectors: Tensor,
    weights: Tensor,
) -> None:
    threads, first = use_torch_threads(), int(offsets[0])
    rate, epsilon = np.float32(step.rate), np.float32(step.epsilon)
    lone_weights = len(ids) == 1 and values.shape[1] == 1 and states.keys() == {"accumulators"}
    if lone_weights and len(values) - first < _SWEPT_ROWS * ids.numel():
        totals, swept = np.empty((2, len(values) - first), np.float32), (values, states["accumulators"])
        _scatter(totals, ids[0].numpy(), weights.flatten().contiguous().numpy())
        _sweep(totals, *(table[first:].view(-1).numpy() for table in swept), rate, epsilon)
        return
    if len(ids) == 1:
        grouped_ids, mentions, bounds = _partition(ids[0].numpy(), max(threads, ids.numel() // _PART_IDS))
        offsets = offsets.repeat(len(bounds) - 1)
    else:
        grouped_ids, (mentions, bounds) = ids.flatten().numpy(), _transposition(*ids.shape)
    tables = values, states.get("accumulators", _NO_STATE), states.get("momenta", _NO_STATE)
    _update_kernel(values.shape[1] - 1)(
        *(tensor.contiguous().numpy() for tensor in (*tables, vectors, weights, offsets)),
        *(grouped_ids, mentions, bounds, rate, epsilon, threads),
    )


def accumulate(totals: Tensor, offsets: Tensor, ids: Tensor, vectors: Tensor, weights: Tensor) -> None:
    use_torch_threads()
    arrays = (tensor.contiguous().numpy() for tensor in (offsets, ids, vectors, weights))
    _accumulate_kernel(totals.shape[1] - 1)(totals.detach().numpy(), *arrays)


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    found, places = _deduplicate(ids.contiguous().numpy())
    return torch.from_numpy(found), torch.from_numpy(places)


@compile_kernel
def _scatter(totals: Floats, ids: Ids, gradients: Floats) -> None:
    """Each half of the ids has its own row of `totals`, on any number of threads, so the sums' order is fixed."""
    for half in numba.prange(2):
        start, stop = np.int64(half) * len(ids) // 2, (np.int64(half) + 1) * len(ids) // 2
        _add_up(totals[half], ids[start:stop], gradients[start:stop])


@numba.njit(cache=True)
def _add_up(totals: Floats, ids: Ids, gradients: Floats) -> None:
    totals.fill(0)
    for n in range(len(ids)):
        prefetch(totals, ids[np.uint64(min(n + _WEIGHTS_AHEAD, len(ids) - 1))])
        totals[np.uint32(ids[n])] += gradients[n]


@compile_kernel
def _sweep(totals: Floats, weights: Floats, sums: Floats, rate: np.float32, epsilon: np.float32) -> None:
    for part in numba.prange(-(-len(weights) // _SWEEP)):
        rows = slice(part * _SWEEP, (part + 1) * _SWEEP)
        steps, others, own = totals[0, rows], totals[1, rows], weights[rows]
        for at in range(len(steps)):
            steps[at] += others[at]
        _adagrad(steps, sums[rows], epsilon)
        for at in range(len(steps)):
            own[at] -= steps[at] * rate


@lru_cache(4)
def _transposition(groups: int, count: int) -> tuple[Ids, Offsets]:
    """Where each id's gradient is, and where each group's ids start."""
    return np.arange(groups * count, dtype=np.int32).reshape(count, groups).T.flatten(), np.arange(groups + 1) * count


@numba.njit(cache=True, nogil=True)
def _partition(ids: Ids, wanted: int) -> tuple[Ids, Ids, Offsets]:
    """Deal ids into groups that share no cache line of the table: the ids, their former places, the groups' starts."""
    parts = 1
    while parts < min(wanted, 1024):
        parts *= 2
    bounds = np.zeros(parts + 1, np.int64)
    for row in ids:
        bounds[np.uint64((row >> 4) & (parts - 1)) + np.uint64(1)] += 1
    bounds = np.cumsum(bounds)
    ends, dealt, places = bounds.astype(np.uint64), np.empty_like(ids), np.empty_like(ids)
    for place, row in enumerate(ids):
        part = np.uint64((row >> 4) & (parts - 1))
        dealt[ends[part]], places[ends[part]] = row, place
        ends[part] += np.uint64(1)
    return dealt, places, bounds


@cache
def _gather_kernel(dim: int) -> Callable[..., None]:
    ahead = 4 * _AHEAD if dim else _WEIGHTS_AHEAD

    def kernel(values: Floats, offsets: Offsets, ids: Ids, vectors: Floats, weights: Floats) -> None:
        groups, count = ids.shape
        for tile in numba.prange(-(-count // _TILE)):
            for group in range(groups):
                for sample in range(tile * _TILE, min(count, (tile + 1) * _TILE)):
                    if groups == 1:
                        prefetch(values, (offsets[0] + ids[0, np.uint64(min(sample + ahead, count - 1))]) * (dim + 1))
                    start = (offsets[group] + ids[group, np.uint64(sample)]) * (dim + 1)
                    store(vectors, (sample * groups + group) * dim, load(values, start, zeros(dim)))
                    store(weights, sample * groups + group, load(values, start + dim, zeros(1)))

    return compile_kernel(kernel)


@cache
def _accumulate_kernel(dim: int) -> Callable[..., None]:
    def kernel(totals: Floats, offsets: Offsets, ids: Ids, vector_grads: Floats, weight_grads: Floats) -> None:
        groups, count = ids.shape
        for group in numba.prange(groups):
            vector, weight = zeros(dim), zeros(1)
            for sample in range(count):
                at, place = (offsets[group] + ids[group, np.uint64(sample)]) * (dim + 1), sample * groups + group
                prefetch(vector_grads, (place + _AHEAD * groups) * dim)
                store(totals, at, load(totals, at, vector) + load(vector_grads, place * dim, vector))
                store(totals, at + dim, load(totals, at + dim, weight) + load(weight_grads, place, weight))

    return compile_kernel(kernel)


@cache
def _update_kernel(dim: int) -> Callable[..., None]:
    width = dim + 1

    def kernel(
        values: Floats,
        accumulators: Floats,
        momenta: Floats,
        vector_grads: Floats,
        weight_grads: Floats,
        offsets: Offsets,
        ids: Ids,
        mentions: Ids,
        bounds: Offsets,
        rate: np.float32,
        epsilon: np.float32,
        threads: int,
    ) -> None:
        # Groups share no rows, so threads take whole groups, and the result is the same for any number of them.
        for thread in numba.prange(threads):
            vector, weight, row = zeros(dim), zeros(1), zeros(width)
            for group in range(thread, len(offsets), threads):
                distinct, entries = _deduplicate(ids[bounds[group] : bounds[group + 1]])
                places = mentions[bounds[group] : bounds[group + 1]]
                totals = np.zeros(len(distinct) * width, np.float32)
                for n in range(len(places)):
                    place, at = places[n], entries[n] * width
                    prefetch(vector_grads, places[np.uint64(min(n + _AHEAD, len(places) - 1))] * dim)
                    store(totals, at, load(totals, at, vector) + load(vector_grads, place * dim, vector))
                    store(totals, at + dim, load(totals, at + dim, weight) + load(weight_grads, place, weight))
                rows = _table_rows(distinct, offsets[group])
                if len(momenta):
                    _adam(totals.reshape(-1, width), accumulators, momenta, rows, epsilon)
                elif accumulators.shape[1] == width:
                    sums = np.empty(len(totals), np.float32)
                    for entry in range(len(distinct)):
                        _prefetch_row(accumulators, rows[entry + _AHEAD] * width, width)
                        store(sums, entry * width, load(accumulators, rows[entry] * width, row))
                    _adagrad(totals, sums, epsilon)
                    for entry in range(len(distinct)):
                        store(accumulators, rows[entry] * width, load(sums, entry * width, row))
                elif len(accumulators):
                    _rowwise_adagrad(totals.reshape(-1, width), accumulators, rows, epsilon)
                for entry in range(len(distinct)):
                    _prefetch_row(values, rows[entry + _AHEAD] * width, width)
                    at = rows[entry] * width
                    store(values, at, load(values, at, row) - load(totals, entry * width, row) * rate)

    return compile_kernel(kernel)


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
def _table_rows(ids: Ids, offset: int) -> Offsets:
    """The ids' rows in the table, then `_AHEAD` zeros for prefetching to run into."""
    rows = np.zeros(len(ids) + _AHEAD, np.int64)
    for entry in range(len(ids)):
        rows[entry] = offset + ids[entry]
    return rows


@numba.njit(cache=True, inline="always")
def _prefetch_row(table: Floats, start: int, width: int) -> None:
    for column in range(0, width, _LINE):
        prefetch(table, start + column)


# Each rule turns gradients into the direction of the step.


@numba.njit(cache=True, error_model="numpy")
def _adagrad(gradients: Floats, sums: Floats, epsilon: np.float32) -> None:
    for at in range(len(gradients)):
        sums[at] += gradients[at] * gradients[at]
        gradients[at] /= np.sqrt(sums[at]) + epsilon


@numba.njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _rowwise_adagrad(gradients: Floats, accumulators: Floats, rows: Offsets, epsilon: np.float32) -> None:
    count, width = gradients.shape
    for entry in range(count):
        prefetch(accumulators, rows[entry + _AHEAD])
        squares = np.float32(0)
        for column in range(width):
            squares += gradients[entry, column] ** 2
        accumulators[rows[entry], 0] += squares / np.float32(width)
        scale = np.float32(1) / (np.sqrt(accumulators[rows[entry], 0]) + epsilon)
        for column in range(width):
            gradients[entry, column] *= scale


@numba.njit(cache=True, error_model="numpy")
def _adam(gradients: Floats, accumulators: Floats, momenta: Floats, rows: Offsets, epsilon: np.float32) -> None:
    count, width = gradients.shape
    for entry in range(count):
        _prefetch_row(accumulators, rows[entry + _AHEAD] * width, width)
        _prefetch_row(momenta, rows[entry + _AHEAD] * width, width)
        gradient, squares, momentum = gradients[entry], accumulators[rows[entry]], momenta[rows[entry]]
        if gradient.any():
            for column in range(width):
                squares[column] += np.float32(1 - BETA2) * (gradient[column] ** 2 - squares[column])
                momentum[column] += np.float32(1 - BETA1) * (gradient[column] - momentum[column])
                gradient[column] = momentum[column] / (np.sqrt(squares[column]) + epsilon)
