"""A job's settings: the model's own, and those common to all models."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, PrivateAttr

from rec_dist.core.errors import UserError
from rec_dist.core.records import Record
from rec_dist.core.schema import Schema
from rec_dist.core.settings import CommaSeparated, Seed, refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.data.shards import ids_per_row
from rec_dist.embeddings.placement import TableSettings
from rec_dist.embeddings.rules import Rule
from rec_dist.engine.checkpoint_settings import CheckpointSettings
from rec_dist.engine.optimizers import DenseRule
from rec_dist.engine.worker_settings import WorkerSettings
from rec_dist.models import MODELS
from rec_dist.models.base import Model, ModelSettings
from rec_dist.models.comirec import RetrievalSettings
from rec_dist.own_models.choosing import Choice, model_type
from rec_dist.own_models.source import ModelSource
from rec_dist.tasks.base import TaskSettings
from rec_dist.tasks.deriving import derivation_of
from rec_dist.transforms import transform_for

_SMALL_BATCH, _LARGE_BATCH = 256, 4096  # default rates change between these
_SMALL_BATCH_RATE = 0.0005


class TrainSettings(WorkerSettings, CheckpointSettings, TableSettings, TaskSettings):
    seed: Seed = 0
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None

    optimizer: DenseRule = "adam"
    learning_rate: PositiveFloat | None = _SMALL_BATCH_RATE  # None follows the batch size
    epsilon: PositiveFloat = 0.01  # torch's 1e-8 blows rounding errors up into whole steps, so that worker counts drift
    table_optimizer: Rule = "adagrad"
    table_learning_rate: PositiveFloat | None = None
    table_accumulator: NonNegativeFloat = 10.0
    table_l2: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    freeze: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], CommaSeparated] = ()  # fields

    validations_per_epoch: PositiveFloat = 2
    monitor: Literal["logloss", "auc"] = "logloss"
    learning_rate_drop: Annotated[float, Field(gt=0, le=1)] = 0.5
    patience: PositiveInt = 4

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    def idle(self) -> dict[str, str]:
        unused = {
            "adam": ["table_accumulator"],
            "sgd": ["table_accumulator"],
            "dense": ["table_accumulator", "table_learning_rate"],
        }
        idle = dict.fromkeys(unused.get(self.table_optimizer, []), f"with table_optimizer={self.table_optimizer}")
        if self.table_optimizer != "dense":
            idle |= dict.fromkeys(["table_l2", "clip_norm"], "without table_optimizer=dense")
        if self.optimizer == "sgd" and self.table_optimizer != "adam":
            idle["epsilon"] = "with optimizer=sgd"
        return idle


# These say how a run is computed or when it ends, not what it learns, so a resumed run may change them.
MACHINE_SETTINGS = frozenset({"device", "precision", *TableSettings.model_fields, *WorkerSettings.model_fields})
RESUMABLE_SETTINGS = MACHINE_SETTINGS | {"epochs", "max_steps", "patience", *CheckpointSettings.model_fields}
_RATES_AGAINST_ADAGRAD = {"adam": 0.05, "sgd": 15.0}


def dense_rate(batch_size: int) -> float:
    """The default `learning_rate` of the models that leave it open. For Adam it grows as the batch's square root."""
    return float(f"{_SMALL_BATCH_RATE * (_LARGE_BATCH / _SMALL_BATCH) ** (_largeness(batch_size) / 2):.2g}")


def _largeness(batch_size: int) -> float:
    return min(1, max(0, math.log(batch_size / _SMALL_BATCH, _LARGE_BATCH / _SMALL_BATCH)))


class Recipe(Record):
    """A model's name with all its settings, checked."""

    model: str
    model_values: dict[str, Any]
    train: TrainSettings
    source_sha256: str | None = None  # of a user's own model
    _source: ModelSource | None = PrivateAttr(None)  # private, so that no run.json can bring code

    @classmethod
    def parse(cls, model: Choice, values: Mapping[str, Any]) -> Self:
        own = model_type(model).settings_type
        if taken := own.model_fields.keys() & TrainSettings.model_fields.keys():
            raise UserError(f"{model} has a setting {min(taken)}, which all models have already: give it another name")
        for name in values.keys() - own.model_fields.keys():
            if owners := [other for other in MODELS if name in MODELS[other].settings_type.model_fields]:
                raise UserError(f"setting '{name}' belongs to {', '.join(owners)}, not to {model}")
        refuse_unknown(values, [*own.model_fields, *TrainSettings.model_fields])
        model_settings = own.parse({name: values[name] for name in values if name in own.model_fields})
        common = {name: values[name] for name in values if name not in own.model_fields}
        train = TrainSettings.parse(own.training_defaults | common)
        recipe = cls(model=str(model), model_values=model_settings.model_dump(mode="json"), train=train)
        return recipe.with_source(model) if isinstance(model, ModelSource) else recipe

    def with_source(self, source: ModelSource) -> Self:
        recipe = self.model_copy(update={"source_sha256": source.sha256})
        recipe._source = source
        return recipe

    def seen(self, schema: Schema) -> Schema:
        """With the fields that the model sees."""
        if schema.graph:
            return schema.model_copy(update={"fields": (schema.graph.entity.model_copy(update={"name": "node"}),)})
        if isinstance(self.model_settings, RetrievalSettings):
            return schema
        return transform_for(schema, derivation_of(self.model_settings, self.train)).schema

    def resolved(self, data: Location, schema: Schema) -> Self:
        """With the settings filled in whose defaults follow from the data."""
        train, model = self.train, self.model_settings
        batch_size = train.batch_size or model.default_batch_size(schema.splits["train"].kept(train.negative_rate))
        chosen = {"batch_size": batch_size, "learning_rate": train.learning_rate or dense_rate(batch_size)}
        if train.table_learning_rate is None and train.table_optimizer != "dense":
            fixed = model.table_rate(1) == model.table_rate(math.inf)  # then no rows need be read
            rate = model.table_rate(1 if fixed else max(1, ids_per_row(data, schema)))
            rate *= model.large_batch_table_factor ** _largeness(batch_size)
            chosen["table_learning_rate"] = float(f"{rate * _RATES_AGAINST_ADAGRAD.get(train.table_optimizer, 1):.2g}")
        return self.model_copy(update={"train": train.model_copy(update=chosen)})

    @property
    def choice(self) -> Choice:
        """What `parse` takes to give this model other settings."""
        return self._source or self.model

    @property
    def model_type(self) -> type[Model]:
        return model_type(self.choice)

    @property
    def model_settings(self) -> ModelSettings:
        return self.model_type.settings_type.parse(self.model_values)

    @property
    def values(self) -> dict[str, Any]:
        return self.model_values | self.train.model_dump(mode="json")

    @property
    def portable_values(self) -> dict[str, Any]:
        """The settings that hold on any machine and worker count."""
        return {name: value for name, value in self.values.items() if name not in MACHINE_SETTINGS}
