"""Click-through rate: one logit per row, trained on logloss."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rec_dist.core.batch import Batch, Embedded, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import LABEL, MISSING_ID, WEIGHT, Schema
from rec_dist.core.settings import Settings
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Tables
from rec_dist.metrics.binary import BinaryMetrics, binary_metrics
from rec_dist.models.base import CtrModel, VectorSettings
from rec_dist.tasks.base import LossTerm, Task


class CtrTask(Task):
    def __init__(self, schema: Schema, model_type: type[CtrModel], settings: Settings) -> None:
        super().__init__()
        self._fields = schema.embedded
        dim, init_std = (settings.dim, settings.init_std) if isinstance(settings, VectorSettings) else (0, 0.0)
        self.tables = Tables({field.name: field.size for field in self._fields}, dim, init_std)
        self._scaled = [n for n, field in enumerate(self._fields) if field.kind == "vector"]
        self._zero_if_missing = [n for n, field in enumerate(self._fields) if field.missing == "zero_vector"]
        self._numbers = [self._fields[n].name for n in self._scaled] + [field.name for field in schema.raw]

        self.model = model_type(schema, settings)
        train = schema.splits["train"]
        self.bias = nn.Parameter(torch.tensor([math.log((train.clicks + 1) / (train.rows - train.clicks + 1))]))
        self.raw_weights = nn.Parameter(torch.zeros(len(schema.raw))) if schema.raw else None

    def batch(self, columns: Columns) -> Batch:
        """Raw rows have no weights, and may have no labels."""
        zeros = np.zeros(len(columns[self._fields[0].name]), np.int32)
        ids = np.array([columns[field.name] if field.has_ids else zeros for field in self._fields], np.int32)
        numbers = np.array([columns[name] for name in self._numbers], np.float32).reshape(-1, len(zeros))
        labels, weights = columns.get(LABEL, zeros), columns.get(WEIGHT, zeros + 1)
        arrays: list[Any] = [ids, numbers, labels.astype(np.float32), weights.astype(np.float32)]
        return Batch(*(torch.from_numpy(array).to(self.bias.device, non_blocking=True) for array in arrays))

    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        vectors, weights = rows
        if self._scaled or self._zero_if_missing:
            scales = self._scales(batch)
            vectors, weights = vectors * scales[..., None], weights * scales
        raw = batch.numbers[len(self._scaled) :].T
        linear = self.bias + weights.sum(1)
        if self.raw_weights is not None:
            linear = linear + (raw * self.raw_weights).sum(1)
        logits: Tensor = self.model(Embedded(vectors, linear, raw))
        return logits.float()

    def losses(self, batch: Batch, rows: Rows) -> list[LossTerm]:
        total = binary_cross_entropy_with_logits(self(batch, rows), batch.labels, batch.weights, reduction="sum")
        return [LossTerm(total, batch.weights.sum())]

    def evaluate(self, batches: Iterable[tuple[Batch, Rows]], ranks: Ranks) -> BinaryMetrics:
        logits, labels = [], []
        for batch, rows in batches:
            real = batch.weights > 0
            logits.append(self(batch, rows)[real])
            labels.append(batch.labels[real].bool())
        return binary_metrics(torch.cat(logits), torch.cat(labels), ranks)

    def _scales(self, batch: Batch) -> Tensor:
        """[batch, fields]: what each field's row is multiplied by."""
        scales = torch.ones_like(batch.ids, dtype=torch.float32)
        scales[self._scaled] = batch.numbers[: len(self._scaled)]
        scales[self._zero_if_missing] = (batch.ids[self._zero_if_missing] != MISSING_ID).float()
        return scales.T.contiguous()
