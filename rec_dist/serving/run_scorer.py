"""A run's best checkpoint in this process, with all its tables on one device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from rec_dist.core.machine import heap_released
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import WEIGHT
from rec_dist.data.entries import as_lists
from rec_dist.data.scorers import Floats, Found
from rec_dist.data.shards import Columns, in_slices
from rec_dist.engine.network import SCORING_BATCH_SIZE
from rec_dist.engine.runs import Run
from rec_dist.serving.explaining import Explainer
from rec_dist.serving.scoring import best_network, scoring_job
from rec_dist.tasks.catalogue import Catalogue, own_items
from rec_dist.tasks.graph.samples import items_known
from rec_dist.transforms.behaviours import latest


class RunScorer:
    """A `Scorer`. Threads take turns, as torch spreads each call over the cores."""

    @heap_released()
    def __init__(self, run: Run, device: str = "cpu") -> None:
        self.folder, self.schema, self.model = run.folder, run.schema, run.file.recipe.model
        job = scoring_job(run, run.folder, 1, device, backend="local")
        self.network = best_network(run, job, Ranks(device=torch.device(job.device)))
        self._task, self._lock = cast(Any, self.network.task.eval()), RLock()
        if run.schema.graph:
            with self._turn():
                self._nodes = self._task.final_vectors(self.network.embeddings)

    def logits(self, columns: Columns) -> Floats:
        parts = in_slices(columns, SCORING_BATCH_SIZE)
        with self._turn():
            logits = [self._task(batch, rows) for batch, _, rows in self.network.looked_up(parts)]
            return torch.cat(logits).cpu().numpy()

    def vectors(self, table: str, ids: NDArray[np.int32]) -> Floats:
        if self.schema.graph:
            tables = self._nodes
        else:  # a row ends in its first-order weight
            tables = {shard.table: shard.values[:, :-1] for shard in self.network.embeddings.shards()}
        if table not in tables:
            return np.zeros((len(ids), 0), np.float32)
        return tables[table].detach()[torch.tensor(ids, device=tables[table].device)].cpu().numpy()

    def interests(self, histories: pa.Array) -> Floats:
        ends = as_lists(*latest(histories, self.network.job.recipe.train.max_history))
        with self._turn():
            [(batch, _, rows)] = self.network.looked_up([{"history": ends, WEIGHT: np.ones(len(ends), np.float32)}])
            return self._task.interests(batch, rows).cpu().numpy()

    def search(self, queries: Floats, top: int, seen: pa.Array | None, diversity: float | None) -> Found:
        diversity = getattr(self._task.settings, "diversity", 0.0) if diversity is None else diversity
        with self._turn():
            found = self._catalogue.retrieve(
                torch.tensor(queries, device=self.network.ranks.device), top, diversity, seen
            )
            return Found(*(tensor.cpu().numpy() for tensor in found))

    @cached_property
    def explainer(self) -> Explainer:
        """Only for KGAT."""
        return Explainer(self.folder, self.schema, self._task.graph, self._task.neighbourhoods.weights)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, torch.no_grad(), torch.autocast(self.network.ranks.device.type, enabled=False):
            yield

    @cached_property
    def _catalogue(self) -> Catalogue:
        if not self.schema.graph:
            return self._task.catalogue(self.network.embeddings)
        items, ranks = items_known(self._task.problem.histories, "test"), self.network.ranks
        return Catalogue(self._nodes["item"][ranks.tensor(own_items(items, ranks))], items, None, ranks)
