"""Tables whose vectors do not learn. No optimizer moves a number that has neither a gradient nor momentum."""

from collections.abc import Iterable
from itertools import accumulate

from torch import Tensor

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.settings import refuse_unknown
from rec_dist.embeddings.base import Embeddings
from rec_dist.engine.job import Job
from rec_dist.engine.optimizers import DenseOptimizer


def frozen_tables(job: Job) -> set[str]:
    if not (names := job.recipe.train.freeze):
        return set()
    tables = {field.name: field.table for field in job.recipe.seen(job.schema).embedded}
    refuse_unknown(names, tables, "field to freeze")
    return {tables[name] for name in names}


class Freezer:
    """First-order weights are no part of a vector, and go on learning."""

    def __init__(self, job: Job, embeddings: Embeddings) -> None:
        self._embeddings, self._frozen, tables = embeddings, frozen_tables(job), embeddings.tables
        self._single = [n for n, table in enumerate(tables.single) if table in self._frozen]
        self._listed = [n for n, table in enumerate(tables.listed) if table in self._frozen]

    def hold_rows(self, ids: Ids, gradients: Rows) -> None:
        for place in self._single:
            gradients.vectors[:, place].zero_()
        for place in self._listed:
            gradients.listed_vectors.narrow(0, sum(ids.counts[:place]), ids.counts[place]).zero_()

    def hold_whole(self, numbers: Tensor) -> None:
        """Of all tables, one after another, as `table_optimizer=dense` has them."""
        sizes = self._embeddings.tables.sizes
        for (table, rows), first in zip(sizes.items(), accumulate(sizes.values(), initial=0), strict=False):
            if table in self._frozen:
                numbers[first : first + rows, :-1].zero_()

    def stop_momenta(self, optimizers: Iterable[DenseOptimizer]) -> None:
        """Which a table may bring from a run in which it learnt."""
        embeddings = self._embeddings
        for shard in embeddings.shards():
            if shard.table in self._frozen and "momenta" in shard.states:
                shard.states["momenta"][:, : max(0, embeddings.tables.dim - shard.first_column)].zero_()
        for table in embeddings.parameters().values():
            for state in (optimizer.state.get(table, {}) for optimizer in optimizers):
                if "exp_avg" in state:
                    self.hold_whole(state["exp_avg"])
