"""One rank's part of a model: the task with its dense layers, and the tables."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from rec_dist.core.batch import Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.stages import begin
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings, Lookup
from rec_dist.embeddings.local import LocalEmbeddings
from rec_dist.embeddings.rules import TableOptimizer
from rec_dist.engine.job import Job
from rec_dist.engine.room import check_local_room
from rec_dist.metrics import Outcomes
from rec_dist.tasks import task_for
from rec_dist.tasks.base import Problem, Task

SCORING_BATCH_SIZE = 4096  # per rank


def task_of(job: Job, ranks: Ranks) -> Task[Any]:
    recipe = job.recipe
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.train.seed)
        problem = Problem(
            job.data, job.schema, recipe.model_type, recipe.model_settings, recipe.train, job.forest, ranks
        )
        return task_for(problem).to(ranks.device)


class Network:
    def __init__(self, job: Job, ranks: Ranks, table_optimizer: TableOptimizer | None = None) -> None:
        """The dense layers start from the seed. The tables are left to be initialised or loaded."""
        self.job, self.ranks = job, ranks
        self.task = task_of(job, ranks)
        self.embeddings = self._embeddings(table_optimizer)

    def parameters(self) -> dict[str, Tensor]:
        """What the dense optimizer trains."""
        return dict(self.task.named_parameters()) | self.embeddings.parameters()

    def looked_up(self, batches: Iterable[Columns]) -> Iterator[tuple[Any, Lookup, Rows]]:
        """Each batch with its rows. The next batch's ids are on their way before this one is handed over."""
        requests = map(self._requested, batches)
        begin("reading")
        upcoming = next(requests, None)
        while upcoming:
            batch, lookup = upcoming
            begin("look-up")
            rows = lookup.rows()  # first, or they would queue behind the next ids
            begin("reading")
            upcoming = next(requests, None)
            yield batch, lookup, rows

    def held_out(self, split: str) -> Iterator[Columns]:
        rows = self.job.schema.splits[split].rows
        reader = self.task.samples(split, min(rows, SCORING_BATCH_SIZE * self.ranks.size), None)
        return reader.batches(0, reader.steps_per_epoch)

    @torch.no_grad()
    def outcomes(self, batches: Iterable[Columns]) -> Outcomes:
        """Always in fp32, so that a score depends on the weights alone."""
        self.task.eval()
        return self.task.evaluate(((batch, rows) for batch, _, rows in self.looked_up(batches)), self.embeddings)

    def _requested(self, columns: Columns) -> tuple[Any, Lookup]:
        batch = self.task.batch(columns)
        begin("look-up")
        return batch, self.embeddings.request(batch.ids)

    def _embeddings(self, optimizer: TableOptimizer | None) -> Embeddings:
        if self.job.placement is None:
            check_local_room(self.job, self.task.tables, optimizer or TableOptimizer("sgd"))
            return LocalEmbeddings(self.task.tables, optimizer, self.ranks)
        from rec_dist.embeddings.sharded import ShardedEmbeddings  # slow to load, and not always installed

        return ShardedEmbeddings(self.task.tables, optimizer, self.ranks, self.job.placement)
