"""From a graph's inputs to a task's own forward pass: the look-ups, which are all that the export adds to a model."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rec_dist.core.batch import Batch, Ids, Rows
from rec_dist.core.schema import Field
from rec_dist.data.entries import entries_of
from rec_dist.exporting.probes import random_rows
from rec_dist.exports.feeding import IDS, LENGTHS, RAW, SCALES, list_input
from rec_dist.exports.manifest import Inputs, TableRows
from rec_dist.exports.weights import FIRST_ORDER, STEPS, VECTORS
from rec_dist.layers.pooling import gathered
from rec_dist.tasks.ctr import CtrTask
from rec_dist.tasks.retrieval import RetrievalTask
from rec_dist.transforms.behaviours import NEGATIVE

Tensors = Mapping[str, Tensor]  # the graph's inputs and the stored tables, by name


class _List(NamedTuple):
    rows: Tensor  # in the stored tables
    scales: Tensor
    lengths: Tensor


class Forward(nn.Module):
    inputs: Inputs
    output: str

    def __init__(self, tables: Mapping[str, TableRows]) -> None:
        super().__init__()
        self._tables = tables

    def _list(self, given: Tensors, field: Field, size: int) -> _List:
        """To a task, a field that shares its table is a list, even if it has one id in each row."""
        name, first = field.name, self._tables[field.table].first
        if name in self.inputs.lists:
            ids, lengths = (given[list_input(name, part)].long() for part in (IDS, LENGTHS))
            return _List(ids + first, given.get(list_input(name, SCALES), torch.ones(len(ids))), lengths)
        if name in self.inputs.single:
            column = self.inputs.single.index(name)
            scales = given[SCALES][:, column] if name in self.inputs.scaled else torch.ones(size)
            return _List(given[IDS][:, column].long() + first, scales, torch.ones(size, dtype=torch.int64))
        none = torch.zeros(0, dtype=torch.int64)  # of the negatives that training draws
        return _List(none, none.float(), torch.zeros(size, dtype=torch.int64))


class Logits(Forward):
    output = "logits"

    def __init__(self, task: CtrTask, tables: Mapping[str, TableRows]) -> None:
        super().__init__(tables)
        self.task, batcher, pooling = task, task.batcher, task.problem.settings.pooling
        self._listed = [field for field in batcher.listed if not field.name.startswith(NEGATIVE)]
        fields, columns = [*batcher.single, *self._listed], task.transform(random_rows(task.problem.schema, 2, 2, 2))
        self.inputs = Inputs(
            single=tuple(field.name for field in fields if not field.multi),
            raw=tuple(field.name for field in task.transform.schema.raw),
            lists=tuple(field.name for field in fields if field.multi),
            scaled=tuple(f.name for f in fields if entries_of(f, columns, pooling).stored_scales is not None),
        )
        firsts = [tables[field.table].first for field in batcher.single]
        self._firsts = torch.tensor(firsts, dtype=torch.int64)

    def forward(self, given: Tensors) -> Tensor:
        batcher, scaled = self.task.batcher, set(self.inputs.scaled)
        size = len(given[IDS if self.inputs.single else list_input(self.inputs.lists[0], LENGTHS)])
        nothing, width = torch.zeros(size, 0, dtype=torch.int64), len(batcher.single)
        single = given[IDS][:, :width].long() + self._firsts if width else nothing
        lists = [self._list(given, field, size) for field in batcher.listed]
        rows = torch.cat([own.rows for own in lists]) if lists else torch.zeros(0, dtype=torch.int64)
        batch = Batch(
            ids=Ids(single, rows, ()),
            scales=given[SCALES][:, :width] if scaled & {field.name for field in batcher.single} else None,
            listed_scales=torch.cat([own.scales for own in lists]) if scaled & {f.name for f in self._listed} else None,
            lengths=torch.stack([own.lengths for own in lists]) if lists else nothing.T,
            field_counts=tuple(len(own.rows) for own in lists),
            raw=given.get(RAW, nothing.float()),
            labels=torch.zeros(size),
            weights=torch.ones(size),
            groups=None,
        )
        parts = [look_up(given, places) for places in (single, rows) for look_up in (_vectors, _first_order)]
        logits: Tensor = self.task(batch, Rows(*parts))
        return logits


class Interests(Forward):
    output = "interests"

    def __init__(self, task: RetrievalTask, tables: Mapping[str, TableRows]) -> None:
        super().__init__(tables)
        self.model, [self._history] = task.model, task.problem.schema.histories
        self.inputs = Inputs(lists=(self._history.name,))

    def forward(self, given: Tensors) -> Tensor:
        history = self._list(given, self._history, len(given[list_input(self._history.name, LENGTHS)]))
        interests: Tensor = self.model(_vectors(given, history.rows), history.lengths)
        return interests


def _vectors(given: Tensors, rows: Tensor) -> Tensor:
    if VECTORS not in given:
        return torch.zeros(*rows.shape, 0)
    vectors = gathered(given[VECTORS], rows).float()
    return vectors * gathered(given[STEPS], rows) if STEPS in given else vectors


def _first_order(given: Tensors, rows: Tensor) -> Tensor:
    return gathered(given[FIRST_ORDER], rows).float()
