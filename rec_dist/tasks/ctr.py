"""Click-through rate: one logit per row, trained on logloss."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rec_dist.core.batch import Batch, Embedded, Lists, Rows
from rec_dist.data.reader import Reader
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings, Tables
from rec_dist.layers.pooling import sum_lists
from rec_dist.metrics.scores import Scores
from rec_dist.tasks.base import LossTerm, Problem, Samples, Task
from rec_dist.tasks.batching import Batcher
from rec_dist.tasks.deriving import transform_of


class CtrTask(Task[Batch]):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem, self._settings = problem, problem.settings
        settings, model_settings = problem.settings, problem.model_settings
        self.transform = transform_of(problem)
        schema = self.transform.schema
        self.batcher = batcher = Batcher(schema, settings.pooling)
        distribution, scale = model_settings.vector_start()
        dim = model_settings.vector_width(schema)
        self.tables = Tables(batcher.single_tables, batcher.listed_tables, dim, scale, distribution == "uniform")

        self.model = problem.model_type(schema, model_settings)
        train, self._terms = schema.splits["train"], model_settings.linear_terms()
        base_rate = torch.tensor([math.log((train.clicks + 1) / (train.rows - train.clicks + 1))])
        self.bias = nn.Parameter(base_rate) if "bias" in self._terms else None
        self.raw_weights = nn.Parameter(torch.zeros(len(schema.raw))) if schema.raw else None

    def samples(self, split: str, batch_size: int, seed: int | None) -> Samples:
        problem, ranks, settings = self.problem, self.problem.ranks, self._settings
        if problem.schema.sequences:
            from rec_dist.tasks.samples import DinSamples  # other data needs no numba on a GPU machine

            return DinSamples(problem.histories, problem.schema, split, batch_size, ranks, seed, settings.max_history)
        rate = 1.0 if seed is None else settings.negative_rate
        return Reader(problem.folder, problem.schema, split, batch_size, ranks.rank, ranks.size, seed, rate)

    def batch(self, columns: Columns) -> Batch:
        return self.batcher(self.transform(columns), self.problem.ranks.device)

    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        vectors, linear, lists = scaled(rows.vectors, batch.scales), self._linear(batch, rows), None
        if self.tables.listed and self.tables.dim:
            entries = scaled(rows.listed_vectors, batch.listed_scales)
            lists = Lists(entries, batch.listed_scales, batch.lengths, self.batcher.valued)
            vectors = torch.cat([vectors, sum_lists(entries, batch.lengths)], dim=1)
        logits: Tensor = self.model(Embedded(vectors, linear, batch.raw, batch.scales, lists))
        return logits.float()

    def losses(self, batch: Batch, rows: Rows) -> list[LossTerm]:
        return self._losses_of(self(batch, rows), batch, rows)

    def _losses_of(self, logits: Tensor, batch: Batch, rows: Rows) -> list[LossTerm]:
        # Fewer negatives raise the odds by a known factor. With that added here, the model learns the true odds.
        logits = logits - math.log(self._settings.negative_rate)
        total = binary_cross_entropy_with_logits(logits, batch.labels, batch.weights, reduction="sum")
        terms = [LossTerm(total, batch.weights.sum())]
        if self._settings.l2:
            penalty = self._settings.l2 / 2 * (self._squared_rows(batch, rows) * batch.weights).sum()
            terms.append(LossTerm(penalty, terms[0].weight))
        return terms

    def evaluate(self, batches: Iterable[tuple[Batch, Rows]], embeddings: Embeddings) -> Scores:
        schema, ranks, parts = self.problem.schema, self.problem.ranks, []
        for batch, rows in batches:
            columns = self(batch, rows), batch.labels.bool(), batch.weights if schema.weighted else None, batch.groups
            real = (batch.weights > 0).cpu().numpy()
            parts.append([None if column is None else column.cpu().numpy()[real] for column in columns])
        scores = Scores.joined(parts)
        if schema.source.group and scores.groups is not None:  # rows that lack a value have nothing in common
            alone = np.flatnonzero(scores.groups == 0)
            scores.groups[alone] = -1 - (alone * ranks.size + ranks.rank)
        return scores

    def bias_and_raw(self, batch: Batch) -> Tensor:
        linear = torch.zeros_like(batch.labels) if self.bias is None else self.bias.expand(len(batch.labels))
        return linear if self.raw_weights is None else linear + (batch.raw * self.raw_weights).sum(1)

    def _linear(self, batch: Batch, rows: Rows) -> Tensor:
        linear = self.bias_and_raw(batch)
        if "first_order" in self._terms:
            linear = linear + self._sum_over_ids(
                batch, scaled(rows.weights, batch.scales), scaled(rows.listed_weights, batch.listed_scales)
            )
        return linear

    def _squared_rows(self, batch: Batch, rows: Rows) -> Tensor:
        """For each row of the batch, the squared norms of the table rows that it uses."""
        parts = (rows.vectors, rows.weights, batch.scales), (*rows[2:], batch.listed_scales)
        squares = [
            scaled(vectors.square().sum(-1) + weights.square(), None if scales is None else scales != 0)
            for vectors, weights, scales in parts
        ]
        return self._sum_over_ids(batch, *squares)

    def _sum_over_ids(self, batch: Batch, single: Tensor, listed: Tensor) -> Tensor:
        return single.sum(1) + sum_lists(listed, batch.lengths).sum(1) if self.tables.listed else single.sum(1)


def scaled(rows: Tensor, scales: Tensor | None) -> Tensor:
    return rows if scales is None else rows * (scales if rows.ndim == scales.ndim else scales[..., None])
