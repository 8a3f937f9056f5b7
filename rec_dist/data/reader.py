"""The order of rows: the same global batches on any worker count, while each rank reads only its share.

An epoch lays the row groups end to end, and cuts that stream into windows of many steps. In a window of `n`
steps, slot `j` of the global batch holds rows `j * n` to `(j + 1) * n`, one per step. So any run of slots is one
run of rows: a rank takes a run of slots, and reads just that. The position in the data is the step number.

A row group is read whole. So that ranks seldom need the same one, long epochs put the short groups last, and keep
their windows at full length: where the batch size and the rank count are powers of two, runs then end where groups do.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import DRAW, GROUP, LABEL, ROW, WEIGHT, Schema
from rec_dist.core.storage import Location
from rec_dist.data.provenance import provenance_layout
from rec_dist.data.shards import Columns, blank_row, joined_column, row_groups

# Windows are long enough that a rank's share spans several row groups. Changing either changes the row order.
_WINDOW_STEPS = 64
_WINDOW_ROWS = 262_144
_FILLER_PROVENANCE = {ROW: -1, GROUP: 0}


Item = TypeVar("Item")


def _one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield each item only once the next is made, so that work started in making it overlaps the caller's."""
    held: list[Item] = []
    for item in items:
        held.append(item)
        if len(held) == 2:
            yield held.pop(0)
    yield from held


def _compacted(steps: NDArray[np.int64], filler_row: int) -> NDArray[np.int64]:
    """Move each step's real rows to its front, and cut off the slots that no step then needs."""
    empty = steps == filler_row
    needed = max(1, (~empty).sum(1).max())
    return np.take_along_axis(steps, np.argsort(empty, axis=1, kind="stable")[:, :needed], axis=1)


class _Window(NamedTuple):
    epoch: int
    first_step: int
    steps: int


class Reader:
    """One rank's batches of a split, filled to one size with rows whose `WEIGHT` is 0. No `seed`, no shuffle.

    Unshuffled rows are for evaluating, and come with their `ROW`, which is -1 for a filler, and any `GROUP`.

    With a `negative_rate` below 1, each epoch draws that share of the negatives. A step then reads as many rows as
    leave `batch_size` on average, and the ranks' batches differ in size.
    """

    def __init__(
        self,
        folder: Location,
        schema: Schema,
        split: str,
        batch_size: int,
        rank: int,
        ranks: int,
        seed: int | None,
        negative_rate: float = 1.0,
    ) -> None:
        self.rows = schema.splits[split].rows
        kept = schema.splits[split].kept(negative_rate) / self.rows
        batch_size = round(batch_size / kept)
        self._window_steps = max(1, round(_WINDOW_STEPS * kept), _WINDOW_ROWS // batch_size)
        self._negative_rate, self._draws_wanted = negative_rate, bool(schema.histories) and seed is not None
        self._schema = schema
        self._groups = row_groups(folder, schema, split)
        self._group_rows = np.array([group.rows for group in self._groups])
        traced = provenance_layout(schema.source).names if seed is None and schema.splits[split].provenance else []
        self._traced = [name for name in _FILLER_PROVENANCE if name in traced]
        self._batch_size = batch_size
        self._seed = seed
        self._slots = -(-batch_size // ranks)
        self._first_slot, self._last_slot = (min(batch_size, n * self._slots) for n in (rank, rank + 1))
        self.steps_per_epoch = -(-self.rows // batch_size)
        self._windows_per_epoch = -(-self.steps_per_epoch // self._window_steps)

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        """Yield steps `start` to `stop`, counted across epochs. A thread reads one window ahead."""
        with ThreadPoolExecutor(1, "reader") as pool:
            for window, load in _one_ahead((w, pool.submit(self._load, w)) for w in self._windows(start, stop)):
                columns = load.result()
                size = len(columns[LABEL]) // window.steps
                first = window.epoch * self.steps_per_epoch + window.first_step
                for step in range(max(start - first, 0), min(stop - first, window.steps)):
                    rows = slice(step * size, (step + 1) * size)
                    yield {name: column[rows] for name, column in columns.items()}

    def _windows(self, start: int, stop: int) -> Iterator[_Window]:
        if start >= stop:
            return
        per_epoch = self.steps_per_epoch
        cuts = [*range(0, per_epoch, self._window_steps), per_epoch]
        if len(cuts) > 2:  # a long last window spreads the filler rows thinly, so that no step is nearly empty
            cuts[-2] = (cuts[-3] + per_epoch) // 2
        for epoch in count(start // per_epoch):
            for first, last in pairwise(cuts):
                if epoch * per_epoch + first >= stop:
                    return
                if epoch * per_epoch + last > start:
                    yield _Window(epoch, first, last - first)

    def _load(self, window: _Window) -> Columns:
        """This rank's part of a window, step after step."""
        origin = window.first_step * self._batch_size
        start, stop = (min(self.rows, origin + slot * window.steps) for slot in (self._first_slot, self._last_slot))
        parts, order = self._read(window.epoch, start, stop)
        parts.append(blank_row(self._schema) | {name: np.array([_FILLER_PROVENANCE[name]]) for name in self._traced})
        labels = joined_column(parts, LABEL)
        filler_row = len(labels) - 1
        draws = np.zeros(len(labels), np.uint64)
        if self._negative_rate < 1 or self._draws_wanted:
            draws[order] = np.random.PCG64([self._seed or 0, window.epoch, 0, 1]).advance(start).random_raw(len(order))
        if self._negative_rate < 1:
            order[draws[order] / 2.0**64 >= self._negative_rate + labels[order]] = filler_row
        order = np.pad(order, (0, self._slots * window.steps - len(order)), constant_values=filler_row)
        order = order.reshape(self._slots, window.steps).T
        order = (_compacted(order, filler_row) if self._negative_rate < 1 else order).flatten()
        columns = {name: joined_column(parts, name).take(order) for name in parts[0]}
        return (
            {WEIGHT: (order != filler_row).astype(np.float32)}
            | columns
            | ({DRAW: draws[order]} if self._draws_wanted else {})
        )

    def _read(self, epoch: int, start: int, stop: int) -> tuple[list[Columns], NDArray[np.int64]]:
        """The row groups under rows `start` to `stop` of the epoch's stream, and where in them those rows are."""
        if start == stop:
            return [], np.zeros(0, np.int64)
        stream = self._permutation(len(self._groups), epoch, 0)
        if self._seed is not None and self._windows_per_epoch > 2:
            stream = stream[np.argsort(self._group_rows[stream] < self._group_rows.max(), kind="stable")]
        bounds = np.append(0, self._group_rows[stream].cumsum())
        first, last = np.searchsorted(bounds, [start, stop - 1], side="right") - 1
        parts, orders = [], []
        for group, bound in zip(stream[first : last + 1], bounds[first:], strict=False):
            stored = self._groups[group]
            parts.append(stored.read(self._schema) | stored.provenance(self._schema, self._traced))
            orders.append(bound - bounds[first] + self._permutation(stored.rows, epoch, group + 1))
        return parts, np.concatenate(orders)[start - bounds[first] : stop - bounds[first]]

    def _permutation(self, length: int, epoch: int, stream: int) -> NDArray[np.int64]:
        if self._seed is None:
            return np.arange(length)
        return np.random.default_rng([self._seed, epoch, stream]).permutation(length)
