"""All fields in one table, addressed by offsets. With several workers, each holds a whole copy."""

from dataclasses import dataclass
from importlib import import_module
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Embeddings, Lookup, TableOptimizer, Tables, TableShard


class LocalEmbeddings(Embeddings):
    def __init__(self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks) -> None:
        super().__init__(tables, optimizer)
        self.ranks = ranks
        *offsets, rows = accumulate(tables.sizes.values(), initial=0)
        self.offsets = torch.tensor(offsets, device=ranks.device)
        self.values = self._allocate(rows)
        self.accumulators = self._allocate(rows) if optimizer and optimizer.name == "adagrad" else None
        # Imported by name, so that a GPU machine needs no numba.
        self.kernels = import_module(f"{__package__}.{'cpu' if ranks.device.type == 'cpu' else 'torch'}_kernels")

    def request(self, ids: Tensor) -> Lookup:
        return _LocalLookup(self, ids)

    def shards(self) -> list[TableShard]:
        sizes = list(self.tables.sizes.values())
        states = [None] * len(sizes) if self.accumulators is None else list(self.accumulators.split(sizes))
        parts = zip(self.tables.sizes, self.values.split(sizes), states, strict=True)
        return [TableShard(name, 0, 0, values, state, replicated=True) for name, values, state in parts]

    def _allocate(self, rows: int) -> Tensor:
        if self.ranks.device.type == "cpu":  # NumPy asks for huge pages, which spare random reads their TLB misses
            return torch.from_numpy(np.empty((rows, self.tables.width), np.float32))
        return torch.empty(rows, self.tables.width, device=self.ranks.device)


@dataclass(frozen=True)
class _LocalLookup(Lookup):
    table: LocalEmbeddings
    ids: Tensor

    def rows(self) -> Rows:
        rows: Rows = self.table.kernels.gather(self.table.values, self.table.offsets, self.ids)
        return rows

    def update(self, gradients: Rows) -> None:
        table = self.table
        ids = table.ranks.concatenate(self.ids, dim=1)
        gradients = Rows(*map(table.ranks.concatenate, gradients))
        table.kernels.update(table.values, table.accumulators, table.offsets, ids, gradients, table.learning_rate)
