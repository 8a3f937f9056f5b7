"""The interface of the back ends, and the parts of it that they share."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Rows

ADAGRAD_EPSILON = 1e-10
_INIT_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Tables:
    """One table per field. A row is a vector of `dim`, then a first-order weight."""

    sizes: dict[str, int]
    dim: int
    init_std: float

    @property
    def width(self) -> int:
        return self.dim + 1


@dataclass(frozen=True)
class TableOptimizer:
    name: Literal["adagrad", "sgd"]
    initial_accumulator: float = 0.0


@dataclass(frozen=True)
class TableShard:
    """A rectangle of one table that this rank holds, without padding. The tensors are views, to read or to fill."""

    table: str
    first_row: int
    first_column: int
    values: Tensor
    accumulators: Tensor | None
    replicated: bool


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
        self.optimizer = optimizer
        self.learning_rate = 0.0

    def set_learning_rate(self, learning_rate: float) -> None:
        """Call it between steps: FBGEMM fixes the rate of an update when the rows are read."""
        self.learning_rate = learning_rate

    @abstractmethod
    def request(self, ids: Tensor) -> Lookup:
        """Start sending `ids` [fields, batch] to their tables. It reads no rows, so it can run a step ahead."""

    @abstractmethod
    def shards(self) -> list[TableShard]: ...

    def initialise(self, seed: int) -> None:
        """Draw each block of rows from (seed, table, block), so that no value depends on the sharding."""
        for shard in self.shards():
            rows, columns = shard.values.shape
            for block in range(shard.first_row // _INIT_BLOCK_ROWS, -(-(shard.first_row + rows) // _INIT_BLOCK_ROWS)):
                origin = block * _INIT_BLOCK_ROWS - shard.first_row
                start, stop = max(origin, 0), min(origin + _INIT_BLOCK_ROWS, rows)
                drawn = self._draw([seed, zlib.crc32(shard.table.encode()), block], stop - origin)
                shard.values[start:stop] = drawn[start - origin :, shard.first_column : shard.first_column + columns]
            if shard.accumulators is not None and self.optimizer:
                shard.accumulators.fill_(self.optimizer.initial_accumulator)

    def _draw(self, seed: list[int], rows: int) -> Tensor:
        drawn = np.random.default_rng(seed).standard_normal((rows, self.tables.width), np.float32)
        drawn *= self.tables.init_std
        drawn[:, -1] = 0
        return torch.from_numpy(drawn)


def apply_gradients(values: Tensor, accumulators: Tensor | None, gradients: Tensor, learning_rate: float) -> None:
    """Adagrad as FBGEMM computes it or, without accumulators, SGD. Both leave a row alone if its gradient is zero."""
    if accumulators is not None:
        gradients = gradients / (accumulators.addcmul_(gradients, gradients).sqrt() + ADAGRAD_EPSILON)
    values.sub_(gradients, alpha=learning_rate)
