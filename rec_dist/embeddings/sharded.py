"""Tables spread over the ranks by TorchRec's plan. Those that every rank holds whole are updated here."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.stages import begin
from rec_dist.core.transfers import on_device
from rec_dist.embeddings.base import Embeddings, Lookup, Tables, TableShard
from rec_dist.embeddings.collection import Collection, Exchange
from rec_dist.embeddings.local import LocalEmbeddings
from rec_dist.embeddings.placement import Placement
from rec_dist.embeddings.places import Places, kernels_for
from rec_dist.embeddings.planning import plan_tables
from rec_dist.embeddings.rules import TableOptimizer, apply_step


class ShardedEmbeddings(Embeddings):
    def __init__(self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks, placement: Placement) -> None:
        super().__init__(tables, optimizer)
        self.ranks = ranks
        self.plan = plan_tables(tables, self.optimizer, placement)
        # TorchRec's data-parallel tables have no fused optimizer, and on a CPU they pool even when told not to.
        self.replicas = LocalEmbeddings(replace(tables, single=self.plan.replicated, listed={}), optimizer, ranks)
        devices = [ranks.device] * ranks.size
        if ranks.device.type == "cuda":
            devices = [torch.device("cuda", int(index)) for index in ranks.gather(ranks.device.index)]
        self.collections = [Collection(slabs, bags, self.plan, devices) for slabs, bags in self.plan.collections()]

    def request(self, ids: Ids) -> Lookup:
        return _ShardedLookup(self, ids)

    def shards(self) -> list[TableShard]:
        return self.replicas.shards() + [shard for collection in self.collections for shard in collection.shards()]

    def sharding_of(self, table: str) -> tuple[str, Iterable[int]]:
        return self.plan.sharding_of(table)

    def set_learning_rate(self, learning_rate: float) -> None:
        super().set_learning_rate(learning_rate)
        for collection in self.collections:
            collection.set_learning_rate(learning_rate)


class _ShardedLookup(Lookup):
    """It gathers a small matrix: all rows of the replicas, then those that it asks of each other table."""

    def __init__(self, embeddings: ShardedEmbeddings, ids: Ids) -> None:
        self._embeddings = embeddings
        tables, replicated, device = embeddings.tables, embeddings.replicas.tables.sizes, embeddings.ranks.device
        entries, asked = tables.ids_by_table(ids), {}
        for table in (table for table in tables.sizes if table not in replicated):
            asked[table], entries[table] = kernels_for(device).distinct(entries[table])
        begin("exchange")
        self._exchanges = [Exchange(collection, asked) for collection in embeddings.collections]
        begin("look-up")

        self._counts = replicated | {table: len(part) for table, part in asked.items()}
        starts = dict(zip(self._counts, accumulate(self._counts.values(), initial=0), strict=False))
        single = torch.stack([entries[table] for table in tables.single]) if tables.single else ids.single
        listed = torch.cat([entries[table] for table in tables.listed]) if tables.listed else ids.listed
        offsets = on_device(np.array([*(starts[table] for table in tables.single), 0]), device)
        self._places = Places(Ids(single, listed, ids.counts), offsets, [starts[table] for table in tables.listed])

    def rows(self) -> Rows:
        replicas = self._embeddings.replicas.values
        for exchange in self._exchanges:
            exchange.look_up(self._embeddings.steps_taken)
        self._matrix = replicas.new_empty(sum(self._counts.values()), replicas.shape[1])
        self._matrix[: len(replicas)] = replicas
        self._by_table = dict(zip(self._counts, self._matrix.split(list(self._counts.values())), strict=True))
        for exchange in self._exchanges:
            exchange.read_into(self._by_table)
        return self._places.read(self._matrix)

    def update(self, gradients: Rows) -> None:
        embeddings, replicas = self._embeddings, self._embeddings.replicas
        self._places.accumulate(self._matrix.zero_(), gradients)
        totals = self._matrix[: len(replicas.values)]
        wait_for_totals = embeddings.ranks.start_sum(totals)
        for exchange in self._exchanges:
            exchange.update(self._by_table)
        begin("all-reduce")
        wait_for_totals()
        begin("update")
        apply_step(embeddings.next_step(), replicas.values, replicas.states, totals)
