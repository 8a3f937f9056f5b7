from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rec_dist.core.batch import Batch, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Tables
from rec_dist.metrics.binary import BinaryMetrics


class LossTerm(NamedTuple):
    """This rank's part of a mean. The engine adds up both parts over ranks before it divides."""

    total: Tensor
    weight: Tensor


class Task(nn.Module, ABC):
    """All that the engine knows of a problem. Its parameters are the dense, data-parallel ones."""

    tables: Tables

    @abstractmethod
    def batch(self, columns: Columns, device: torch.device) -> Batch:
        """Make a batch, which names every id that the step needs."""

    @abstractmethod
    def losses(self, batch: Batch, rows: Rows) -> list[LossTerm]: ...

    @abstractmethod
    def evaluate(self, batches: Iterable[tuple[Batch, Rows]], ranks: Ranks) -> BinaryMetrics: ...
