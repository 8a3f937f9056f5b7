"""Click-through rate: one logit per row, trained on logloss."""

import math
from collections.abc import Iterable
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rec_dist.core.batch import Batch, Embedded, Lists, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.settings import Settings
from rec_dist.data.entries import Pooling
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Tables
from rec_dist.layers.pooling import sum_lists
from rec_dist.metrics.binary import BinaryMetrics, binary_metrics
from rec_dist.models.base import CtrModel, ModelSettings
from rec_dist.tasks.base import LossTerm, Task
from rec_dist.tasks.batching import Batcher
from rec_dist.transforms.base import Transform


class CtrSettings(Settings):
    pooling: Pooling = "sum"
    l2: NonNegativeFloat = 0.0
    negative_rate: Annotated[float, Field(ge=1e-4, le=1)] = 1.0


class CtrTask(Task):
    def __init__(
        self, transform: Transform, model_type: type[CtrModel], model_settings: ModelSettings, settings: CtrSettings
    ) -> None:
        super().__init__()
        schema = transform.schema
        self._transform, self._settings = transform, settings
        self._batcher = batcher = Batcher(schema, settings.pooling)
        distribution, scale = model_settings.vector_start()
        dim = model_settings.vector_width(schema)
        self.tables = Tables(batcher.single_tables, batcher.listed_tables, dim, scale, distribution == "uniform")

        self.model = model_type(schema, model_settings)
        train, self._terms = schema.splits["train"], model_settings.linear_terms()
        base_rate = torch.tensor([math.log((train.clicks + 1) / (train.rows - train.clicks + 1))])
        self.bias = nn.Parameter(base_rate) if "bias" in self._terms else None
        self.raw_weights = nn.Parameter(torch.zeros(len(schema.raw))) if schema.raw else None

    def batch(self, columns: Columns, device: torch.device) -> Batch:
        return self._batcher(self._transform(columns), device)

    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        vectors, linear, lists = _scaled(rows.vectors, batch.scales), self._linear(batch, rows), None
        if self.tables.listed and self.tables.dim:
            entries = _scaled(rows.listed_vectors, batch.listed_scales)
            lists = Lists(entries, batch.listed_scales, batch.lengths, self._batcher.valued)
            vectors = torch.cat([vectors, sum_lists(entries, batch.lengths)], dim=1)
        logits: Tensor = self.model(Embedded(vectors, linear, batch.raw, batch.scales, lists))
        return logits.float()

    def losses(self, batch: Batch, rows: Rows) -> list[LossTerm]:
        # Fewer negatives raise the odds by a known factor. With that added here, the model learns the true odds.
        logits = self(batch, rows) - math.log(self._settings.negative_rate)
        total = binary_cross_entropy_with_logits(logits, batch.labels, batch.weights, reduction="sum")
        terms = [LossTerm(total, batch.weights.sum())]
        if self._settings.l2:
            penalty = self._settings.l2 / 2 * (self._squared_rows(batch, rows) * batch.weights).sum()
            terms.append(LossTerm(penalty, terms[0].weight))
        return terms

    def evaluate(self, batches: Iterable[tuple[Batch, Rows]], ranks: Ranks) -> BinaryMetrics:
        logits, labels, weights = [], [], []
        for batch, rows in batches:
            real = batch.weights > 0
            logits.append(self(batch, rows)[real])
            labels.append(batch.labels[real].bool())
            if self._transform.schema.weighted:
                weights.append(batch.weights[real])
        return binary_metrics(torch.cat(logits), torch.cat(labels), ranks, torch.cat(weights) if weights else None)

    def _linear(self, batch: Batch, rows: Rows) -> Tensor:
        linear = torch.zeros_like(batch.labels) if self.bias is None else self.bias.expand(len(batch.labels))
        if self.raw_weights is not None:
            linear = linear + (batch.raw * self.raw_weights).sum(1)
        if "first_order" in self._terms:
            linear = linear + self._sum_over_ids(
                batch, _scaled(rows.weights, batch.scales), _scaled(rows.listed_weights, batch.listed_scales)
            )
        return linear

    def _squared_rows(self, batch: Batch, rows: Rows) -> Tensor:
        """For each row of the batch, the squared norms of the table rows that it uses."""
        parts = (rows.vectors, rows.weights, batch.scales), (*rows[2:], batch.listed_scales)
        squares = [
            _scaled(vectors.square().sum(-1) + weights.square(), None if scales is None else scales != 0)
            for vectors, weights, scales in parts
        ]
        return self._sum_over_ids(batch, *squares)

    def _sum_over_ids(self, batch: Batch, single: Tensor, listed: Tensor) -> Tensor:
        return single.sum(1) + sum_lists(listed, batch.lengths).sum(1) if self.tables.listed else single.sum(1)


def _scaled(rows: Tensor, scales: Tensor | None) -> Tensor:
    return rows if scales is None else rows * (scales if rows.ndim == scales.ndim else scales[..., None])
