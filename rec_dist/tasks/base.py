from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Generic, NamedTuple, Protocol, TypeVar

from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.core.settings import Settings
from rec_dist.core.storage import Location
from rec_dist.data.entries import Pooling
from rec_dist.data.histories import Histories
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings, Tables
from rec_dist.metrics import Outcomes
from rec_dist.models.base import Model, ModelSettings
from rec_dist.transforms.leaves import Forest

_ONLY_PHASE = "main"


class TaskSettings(Settings):
    pooling: Pooling = "sum"
    l2: NonNegativeFloat = 0.0
    negative_rate: Annotated[float, Field(ge=1e-4, le=1)] = 1.0
    max_history: Annotated[int, Field(gt=0, le=100_000)] = 100


@dataclass(frozen=True)
class Problem:
    """What a task is made from."""

    folder: Location  # DATA or, for raw rows, RUN
    schema: Schema
    model_type: type[Model]
    model_settings: ModelSettings
    settings: TaskSettings
    forest: Forest | None
    ranks: Ranks

    @cached_property
    def histories(self) -> Histories:
        return Histories.load(self.folder, self.schema)


class LossTerm(NamedTuple):
    """This rank's part of a mean. The engine adds up both parts over ranks before it divides."""

    total: Tensor
    weight: Tensor


class Samples(Protocol):
    rows: int
    steps_per_epoch: int

    def batches(self, start: int, stop: int) -> Iterator[Columns]: ...


class NamesIds(Protocol):
    @property
    def ids(self) -> Ids: ...

    @property
    def weights(self) -> Tensor: ...


AnyBatch = TypeVar("AnyBatch", bound=NamesIds)


class Task(nn.Module, ABC, Generic[AnyBatch]):
    """All that the engine knows of a problem. Its parameters are the dense, data-parallel ones."""

    tables: Tables
    refreshes = False  # whether `refresh` is to follow each epoch

    def phases(self) -> dict[str, Iterable[Tensor]]:
        """The parameters that each kind of step trains. Each kind has a dense optimizer of its own."""
        return {_ONLY_PHASE: self.parameters()}

    def phase_of(self, batch: AnyBatch) -> str:
        return _ONLY_PHASE

    def refresh(self, embeddings: Embeddings) -> None:
        """Bring up to date what the task derives from the weights. No batch is made before that."""

    @abstractmethod
    def samples(self, split: str, batch_size: int, seed: int | None) -> Samples:
        """This rank's part of each batch: for training, or without a `seed`, for evaluating."""

    @abstractmethod
    def batch(self, columns: Columns) -> AnyBatch:
        """Make a batch, which names every id that the step needs."""

    @abstractmethod
    def losses(self, batch: AnyBatch, rows: Rows) -> list[LossTerm]: ...

    @abstractmethod
    def evaluate(self, batches: Iterable[tuple[AnyBatch, Rows]], embeddings: Embeddings) -> Outcomes:
        """How the model fares on each of this rank's rows that has a weight, in their order."""
