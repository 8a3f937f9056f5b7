"""All tables in one, addressed by offsets. With several workers, each holds a whole copy."""

from collections.abc import Iterable
from importlib import import_module
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings import torch_kernels
from rec_dist.embeddings.base import Embeddings, Lookup, Tables, TableShard
from rec_dist.embeddings.rules import TableOptimizer


class LocalEmbeddings(Embeddings):
    def __init__(self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks) -> None:
        super().__init__(tables, optimizer)
        if sum(tables.listed.values()) >= 2**31:
            raise UserError("multi-valued and shared fields may have 2^31 ids in all: hash them to fewer")
        self.ranks = ranks
        # The kernels take each single table as a group of its own, and all the listed ones as one more.
        offsets = torch.tensor(list(accumulate(tables.single.values(), initial=0)), device=ranks.device)
        self.single_offsets, self.listed_offset = offsets[:-1], offsets[-1:]
        self.values = self._allocate(tables.width)
        self.states = {name: self._allocate(n) for name, n in self.optimizer.state_widths(tables.width).items()}
        # Imported by name, so that a GPU machine needs no numba.
        self.kernels = import_module(f"{__package__}.{'cpu' if ranks.device.type == 'cpu' else 'torch'}_kernels")

    def parameters(self) -> dict[str, Tensor]:
        return {"tables": self.values} if self.optimizer.rule == "dense" else {}

    def request(self, ids: Ids) -> Lookup:
        return _LocalLookup(self, ids)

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
    def __init__(self, table: LocalEmbeddings, ids: Ids) -> None:
        self._table, self._single, self._listed = table, ids.single, ids.listed[None]
        if len(ids.counts) > 1:
            starts = accumulate(table.tables.listed.values(), initial=0)
            parts = zip(ids.listed.split(list(ids.counts)), starts, strict=False)
            self._listed = torch.cat([part + start for part, start in parts])[None]

    def rows(self) -> Rows:
        table = self._table
        vectors, weights = table.kernels.gather(table.values, table.single_offsets, self._single)
        listed_vectors, listed_weights = table.kernels.gather(table.values, table.listed_offset, self._listed)
        return Rows(vectors, weights, listed_vectors[:, 0], listed_weights[:, 0])

    def update(self, gradients: Rows) -> None:
        table, step = self._table, self._table.next_step()
        groups = []
        if table.tables.single:
            groups.append((table.single_offsets, self._single, gradients.vectors, gradients.weights))
        if table.tables.listed:
            listed = gradients.listed_vectors[:, None], gradients.listed_weights[:, None]
            groups.append((table.listed_offset, self._listed, *listed))
        for offsets, ids, vectors, weights in groups:
            if table.values.grad is not None:
                torch_kernels.accumulate(table.values.grad, offsets, ids, vectors, weights)
            else:
                ids, vectors, weights = table.ranks.concatenate(ids.T, vectors, weights)
                table.kernels.update(step, table.values, table.states, offsets, ids.T, vectors, weights)
