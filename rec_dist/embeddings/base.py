"""The interface of the back ends, and the parts of it that they share."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.layout import Layout, TableLayout
from rec_dist.embeddings.rules import Step, TableOptimizer

_INIT_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Tables:
    """Row counts by name, in the order of `Ids`. A row is a vector of `dim`, then a first-order weight."""

    single: dict[str, int]
    listed: dict[str, int]
    dim: int
    init_scale: float  # vectors start normal with this deviation, or `uniform` from 0 to it
    uniform: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        return self.single | self.listed

    @property
    def width(self) -> int:
        return self.dim + 1

    def ids_by_table(self, ids: Ids) -> dict[str, Tensor]:
        listed = ids.listed.split(list(ids.counts)) if ids.counts else ()
        return dict(zip(self.sizes, [*ids.single, *listed], strict=True))


@dataclass(frozen=True)
class TableShard:
    """A rectangle of one table that this rank holds, without padding. The tensors are views, to read or to fill."""

    table: str
    first_row: int
    first_column: int
    values: Tensor
    states: dict[str, Tensor]  # the optimizer's
    replicated: bool

    @property
    def parts(self) -> dict[str, Tensor]:
        return {"values": self.values} | self.states


class Lookup(ABC):
    """One batch's passage through the tables."""

    @abstractmethod
    def rows(self) -> Rows:
        """Read the rows as they are now. They are no part of an autograd graph."""

    @abstractmethod
    def update(self, gradients: Rows) -> None:
        """Take one optimizer step on the gradients of `rows()`, summed over ranks."""


class Embeddings(ABC):
    def __init__(self, tables: Tables, optimizer: TableOptimizer | None) -> None:
        """Without an optimizer, the tables only serve look-ups."""
        self.tables = tables
        self.optimizer = optimizer or TableOptimizer("sgd")
        self.learning_rate = 0.0
        self.steps_taken = 0

    def set_learning_rate(self, learning_rate: float) -> None:
        """Call it between steps: FBGEMM fixes the rate of an update when the rows are read."""
        self.learning_rate = learning_rate

    def next_step(self) -> Step:
        self.steps_taken += 1
        return self.optimizer.step(self.learning_rate, self.steps_taken)

    def parameters(self) -> dict[str, Tensor]:
        """What the dense optimizer is to train. `Lookup.update` adds this rank's part to its `grad`."""
        return {}

    @abstractmethod
    def request(self, ids: Ids) -> Lookup:
        """Start sending `ids` to their tables. It reads no rows, so it can run a step ahead."""

    @abstractmethod
    def shards(self) -> list[TableShard]: ...

    @abstractmethod
    def sharding_of(self, table: str) -> tuple[str, Iterable[int]]:
        """How the table is divided, and among which ranks."""

    def layout(self, ranks: Ranks) -> Layout:
        tables = []
        for table, rows in self.tables.sizes.items():
            sharding, workers = self.sharding_of(table)
            tables.append(
                TableLayout(table=table, rows=rows, width=self.tables.width, sharding=sharding, workers=tuple(workers))
            )
        held = sum(part.nbytes for shard in self.shards() for part in shard.parts.values())
        return Layout(tables=tuple(tables), worker_bytes=tuple(map(int, ranks.gather(held))))

    def initialise(self, seed: int) -> None:
        """Draw each block of rows from (seed, table, block), so that no value depends on the sharding."""
        for shard in self.shards():
            rows, columns = shard.values.shape
            for block in range(shard.first_row // _INIT_BLOCK_ROWS, -(-(shard.first_row + rows) // _INIT_BLOCK_ROWS)):
                origin = block * _INIT_BLOCK_ROWS - shard.first_row
                start, stop = max(origin, 0), min(origin + _INIT_BLOCK_ROWS, rows)
                drawn = self._draw([seed, zlib.crc32(shard.table.encode()), block], stop - origin)
                shard.values[start:stop] = drawn[start - origin :, shard.first_column : shard.first_column + columns]
            for state in shard.states.values():
                state.fill_(0 if self.optimizer.rule == "adam" else self.optimizer.initial_accumulator)

    def _draw(self, seed: list[int], rows: int) -> Tensor:
        rng = np.random.default_rng(seed)
        drawn = (rng.random if self.tables.uniform else rng.standard_normal)((rows, self.tables.width), np.float32)
        drawn *= self.tables.init_scale
        drawn[:, -1] = 0
        return torch.from_numpy(drawn)
