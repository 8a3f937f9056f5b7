"""All tables in one, addressed by offsets. With several workers, each holds a whole copy."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.stages import begin
from rec_dist.embeddings.base import Embeddings, Lookup, Tables, TableShard
from rec_dist.embeddings.places import Places, kernels_for
from rec_dist.embeddings.rules import TableOptimizer


class LocalEmbeddings(Embeddings):
    def __init__(self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks) -> None:
        super().__init__(tables, optimizer)
        if sum(tables.listed.values()) >= 2**31:
            raise UserError("multi-valued and shared fields may have 2^31 ids in all: hash them to fewer")
        self.ranks = ranks
        self._offsets = torch.tensor(list(accumulate(tables.single.values(), initial=0)), device=ranks.device)
        self._listed_starts = list(accumulate(tables.listed.values(), initial=0))[:-1]
        self.values = self._allocate(tables.width)
        self.states = {name: self._allocate(n) for name, n in self.optimizer.state_widths(tables.width).items()}

    def parameters(self) -> dict[str, Tensor]:
        return {"tables": self.values} if self.optimizer.rule == "dense" else {}

    def request(self, ids: Ids) -> Lookup:
        return _LocalLookup(self, Places(ids, self._offsets, self._listed_starts))

    def shards(self) -> list[TableShard]:
        shards, start = [], 0
        for table, size in self.tables.sizes.items():
            states = {name: state[start : start + size] for name, state in self.states.items()}
            shards.append(TableShard(table, 0, 0, self.values[start : start + size], states, replicated=True))
            start += size
        return shards

    def sharding_of(self, table: str) -> tuple[str, Iterable[int]]:
        return "local", range(self.ranks.size)

    def _allocate(self, width: int) -> Tensor:
        rows = sum(self.tables.sizes.values())
        if self.ranks.device.type == "cpu":  # NumPy asks for huge pages, which spare random reads their TLB misses
            return torch.from_numpy(np.empty((rows, width), np.float32))
        return torch.empty(rows, width, device=self.ranks.device)


class _LocalLookup(Lookup):
    def __init__(self, table: LocalEmbeddings, places: Places) -> None:
        self._table, self._places = table, places

    def rows(self) -> Rows:
        return self._places.read(self._table.values)

    def update(self, gradients: Rows) -> None:
        table, step = self._table, self._table.next_step()
        if table.values.grad is not None:
            self._places.accumulate(table.values.grad, gradients)
            return
        for offsets, ids, vectors, weights in self._places.groups(gradients):
            begin("exchange")
            ids, vectors, weights = table.ranks.concatenate(ids.T, vectors, weights)
            begin("update")
            kernels_for(table.ranks.device).update(step, table.values, table.states, offsets, ids.T, vectors, weights)
