"""Retrieval: interests that find the next items in the whole catalogue, trained by a sampled softmax."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.schema import DRAW, WEIGHT
from rec_dist.data.entries import entries_of
from rec_dist.data.histories import load_categories
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings, Tables
from rec_dist.layers.sampled_softmax import sampled_softmax_losses
from rec_dist.metrics.ranking import ListJudge, RankedUsers
from rec_dist.models.comirec import RetrievalSettings
from rec_dist.tasks.base import LossTerm, Problem, Samples, Task
from rec_dist.tasks.catalogue import Catalogue, by_popularity
from rec_dist.tasks.samples import NEGATIVES, TARGETS, HeldOutHistories, RetrievalSamples

_NEGATIVES = 1280


class RetrievalBatch(NamedTuple):
    ids: Ids  # the histories and, in training, a target for each and the shared negatives
    entries: int  # in the histories
    lengths: Tensor  # [batch]
    weights: Tensor  # [batch]
    columns: Columns


class RetrievalTask(Task[RetrievalBatch]):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem, self.settings = problem, cast(RetrievalSettings, problem.model_settings)
        item, self._history = problem.schema.fields
        self._items = item.size - 2
        self.tables = Tables({}, {item.table: item.size}, self.settings.dim, self.settings.init_std)
        self.model = problem.model_type(problem.settings.max_history, self.settings)

    def samples(self, split: str, batch_size: int, seed: int | None) -> Samples:
        problem = self.problem
        common = problem.histories, problem.schema, split, batch_size, problem.ranks, seed, problem.settings.max_history
        if seed is None:
            return HeldOutHistories(*common)
        return RetrievalSamples(*common, self.settings.negatives or max(1, min(_NEGATIVES, self._items // 2)))

    def batch(self, columns: Columns) -> RetrievalBatch:
        history = entries_of(self._history, columns)
        ids = np.concatenate([history.ids, *(columns[name] for name in ("item", NEGATIVES) if name in columns)])
        arrays = ids, history.lengths.astype(np.int64), columns[WEIGHT]
        listed, lengths, weights = map(self.problem.ranks.tensor, arrays)
        return RetrievalBatch(
            Ids(listed.new_empty(0, 1), listed, (len(ids),)), len(history.ids), lengths, weights, columns
        )

    def losses(self, batch: RetrievalBatch, rows: Rows) -> list[LossTerm]:
        sizes = [batch.entries, len(batch.lengths), len(batch.columns[NEGATIVES])]
        entries, targets, negatives = rows.listed_vectors.split(sizes)
        _, target_ids, negative_ids = batch.ids.listed.split(sizes)
        interests = self.model(entries, batch.lengths)
        best = (interests.detach() * targets.detach()[:, None]).sum(2).argmax(1)
        chosen = interests.take_along_dim(best[:, None, None], dim=1)[:, 0]
        draws = batch.columns[DRAW]
        true = (chosen * targets).sum(1) - self._log_expected(target_ids, draws)
        places = torch.searchsorted(negative_ids, target_ids).clamp(max=len(negative_ids) - 1)
        places = torch.where(negative_ids[places] == target_ids, places, -1)
        losses = sampled_softmax_losses(chosen, true, negatives, -self._log_expected(negative_ids, draws), places)
        return [LossTerm((losses * batch.weights).sum(), batch.weights.sum())]

    def evaluate(self, batches: Iterable[tuple[RetrievalBatch, Rows]], embeddings: Embeddings) -> RankedUsers:
        catalogue, cutoffs, diversity = (
            self.catalogue(embeddings),
            sorted(set(self.settings.cutoffs)),
            self.settings.diversity,
        )
        categories = None if self._categories is None else self._categories.cpu().numpy()
        ours, popular = ListJudge(categories), ListJudge(categories)
        for batch, rows in batches:
            interests, targets = self.interests(batch, rows), batch.columns[TARGETS]
            longest = None if diversity else catalogue.retrieve(interests, max(cutoffs))[0]
            for cutoff in cutoffs:  # a diverse list is not the start of a longer one
                found = catalogue.retrieve(interests, cutoff, diversity)[0] if longest is None else longest[:, :cutoff]
                ours.add(cutoff, found.cpu().numpy(), targets)
                popular.add(cutoff, np.tile(self._by_popularity[:cutoff], (len(found), 1)), targets)
        return RankedUsers(ours.values(), popular.values(), watched=f"recall@{max(cutoffs)}")

    def interests(self, batch: RetrievalBatch, rows: Rows) -> Tensor:
        interests: Tensor = self.model(rows.listed_vectors, batch.lengths)
        return interests

    def catalogue(self, embeddings: Embeddings) -> Catalogue:
        return Catalogue.of_table(embeddings, self._items, self._categories, self.problem.ranks)

    def _log_expected(self, ids: Tensor, draws: int) -> Tensor:
        """ln Q: the chance that so many log-uniform draws include each id."""
        chances = (1 / ids.double()).log1p() / math.log(self._items + 1)
        return (-(draws * (-chances).log1p()).expm1()).log().float()

    @cached_property
    def _categories(self) -> Tensor | None:
        problem = self.problem
        if not (problem.schema.sequences and problem.schema.sequences.category):
            return None
        return torch.tensor(load_categories(problem.folder, problem.schema), device=problem.ranks.device)

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return by_popularity(self.problem.histories, self._items)
