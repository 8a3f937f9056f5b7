"""Click-through rate from a candidate and the history before it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Batch, Behaviour, Rows
from rec_dist.layers.pooling import positions_in_runs, spread, sum_lists
from rec_dist.models.behaviour import Scored
from rec_dist.tasks.base import LossTerm
from rec_dist.tasks.ctr import CtrTask, scaled
from rec_dist.transforms.behaviours import NEGATIVE

_COUNTING_BATCH_SIZE = 16_384


class BehaviourTask(CtrTask):
    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        return self._scored(batch, rows)[0].logits.float()

    def losses(self, batch: Batch, rows: Rows) -> list[LossTerm]:
        (logits, step_losses), lengths = self._scored(batch, rows)
        terms = self._losses_of(logits.float(), batch, rows)
        if step_losses is not None:
            count = len(step_losses)
            weights = spread(batch.weights, lengths, count) * (positions_in_runs(lengths, count) > 0)
            terms.append(LossTerm((step_losses * weights).sum(), weights.sum()))
        if strength := getattr(self.problem.model_settings, "batch_aware_l2", 0):
            terms.append(self._batch_aware_penalty(batch, rows, strength))
        return terms

    def _scored(self, batch: Batch, rows: Rows) -> tuple[Scored, Tensor]:
        paired = {field.table for field in self.transform.schema.histories}
        candidates, history, negatives = [], [], []
        context = [scaled(rows.vectors, batch.scales).flatten(1)]
        linear = self.bias_and_raw(batch) + scaled(rows.weights, batch.scales).sum(1)
        sizes = list(batch.field_counts)
        scales = [None] * len(sizes) if batch.listed_scales is None else batch.listed_scales.split(sizes)
        parts = rows.listed_vectors.split(sizes), rows.listed_weights.split(sizes), scales, batch.lengths
        for field, vectors, weights, scale, lengths in zip(self.batcher.listed, *parts, strict=True):
            if field.name.startswith(NEGATIVE):
                negatives.append(vectors)
            elif field.history:
                history.append(vectors)
                steps = lengths
            elif field.table in paired and not field.multi:
                candidates.append(vectors)
                linear = linear + weights
            else:
                context.append(sum_lists(scaled(vectors, scale), lengths[None])[:, 0])
                linear = linear + sum_lists(scaled(weights, scale), lengths[None])[:, 0]
        behaviour = Behaviour(
            torch.cat(candidates, dim=1),
            torch.cat(history, dim=1),
            steps,
            torch.cat(negatives, dim=1) if negatives and self.training else None,
            torch.cat([*context, batch.raw], dim=1),
            linear,
        )
        return self.model(behaviour), steps

    def _batch_aware_penalty(self, batch: Batch, rows: Rows, strength: float) -> LossTerm:
        """The sum over the global batch's distinct ids of a vector's squared norm over the id's number of samples."""
        ranks, (ids, owners) = self.problem.ranks, self._mentions(batch)
        real = batch.weights[owners] > 0
        [everyones] = ranks.concatenate(torch.where(real, ids, -1))
        everyones = everyones.sort().values
        mentions = torch.searchsorted(everyones, ids, right=True) - torch.searchsorted(everyones, ids)
        shares = real / (mentions * self._sample_counts[ids]).clamp(min=1)
        total = strength * (rows.listed_vectors.square().sum(1) * shares).sum()
        return LossTerm(total, total.new_full((), 1 / ranks.size))

    def _mentions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The listed ids, counted across their tables, and the row of the batch that each is in."""
        ids, (fields, size) = batch.ids.listed, batch.lengths.shape
        starts = np.cumsum([0, *self.tables.listed.values()])[:-1].repeat(batch.ids.counts)
        owners = spread(torch.arange(size, device=ids.device).repeat(fields), batch.lengths.flatten(), len(ids))
        return ids + self.problem.ranks.tensor(starts), owners

    @cached_property
    def _sample_counts(self) -> Tensor:
        """For each listed id, the training samples that hold it, from one pass over them."""
        ranks, samples = self.problem.ranks, self.samples("train", _COUNTING_BATCH_SIZE, None)
        counts = torch.zeros(sum(self.tables.listed.values()), dtype=torch.int64, device=ranks.device)
        for batch in map(self.batch, samples.batches(0, samples.steps_per_epoch)):
            ids, owners = self._mentions(batch)
            held = (owners * len(counts) + ids)[batch.weights[owners] > 0].unique() % len(counts)
            counts.index_add_(0, held, torch.ones_like(held))
        return ranks.sum(counts)
