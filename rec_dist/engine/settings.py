"""A job's settings: the model's own, and those common to all models."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rec_dist.core.errors import UserError
from rec_dist.core.records import Record
from rec_dist.core.settings import Seed, Settings, refuse_unknown
from rec_dist.embeddings.placement import Sharding
from rec_dist.models import MODELS


class TrainSettings(Settings):
    seed: Seed = 0
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None

    optimizer: Literal["adam", "adagrad", "sgd"] = "adam"
    learning_rate: PositiveFloat = 0.0005
    epsilon: PositiveFloat = 0.01
    table_optimizer: Literal["adagrad", "sgd"] = "adagrad"
    table_learning_rate: PositiveFloat = 0.02
    table_accumulator: NonNegativeFloat = 10.0

    validations_per_epoch: PositiveInt = 2
    monitor: Literal["logloss", "auc"] = "logloss"
    learning_rate_drop: Annotated[float, Field(gt=0, le=1)] = 0.5
    patience: PositiveInt = 4

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    backend: Literal["auto", "local", "sharded"] = "auto"
    sharding: Sharding = "auto"
    table_sharding: dict[str, Sharding] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _refuse_what_sgd_would_ignore(self) -> Self:
        for name, optimizer in (("epsilon", "optimizer"), ("table_accumulator", "table_optimizer")):
            if getattr(self, optimizer) == "sgd" and getattr(self, name) != TrainSettings.model_fields[name].default:
                raise ValueError(f"setting {name} has no effect with {optimizer}=sgd")
        return self


# These say how a run is computed or when it ends, not what it learns, so a resumed run may change them.
_MACHINE_SETTINGS = frozenset({"device", "precision", "backend", "sharding", "table_sharding"})
RESUMABLE_SETTINGS = _MACHINE_SETTINGS | {"epochs", "max_steps", "patience"}


class Recipe(Record):
    """A model's name with all its settings, checked."""

    model: str
    model_values: dict[str, Any]
    train: TrainSettings

    @classmethod
    def parse(cls, model: str, values: Mapping[str, Any]) -> Self:
        refuse_unknown([model], MODELS, "model")
        own = MODELS[model].settings_type
        for name in values.keys() - own.model_fields.keys():
            if owners := [other for other in MODELS if name in MODELS[other].settings_type.model_fields]:
                raise UserError(f"setting '{name}' belongs to {', '.join(owners)}, not to {model}")
        refuse_unknown(values, [*own.model_fields, *TrainSettings.model_fields])
        model_settings = own.parse({name: values[name] for name in values if name in own.model_fields})
        train = TrainSettings.parse({name: values[name] for name in values if name not in own.model_fields})
        return cls(model=model, model_values=model_settings.model_dump(mode="json"), train=train)

    @property
    def model_settings(self) -> Settings:
        return MODELS[self.model].settings_type.parse(self.model_values)

    @property
    def values(self) -> dict[str, Any]:
        return self.model_values | self.train.model_dump(mode="json")

    @property
    def portable_values(self) -> dict[str, Any]:
        """The settings that hold on any machine and worker count."""
        return {name: value for name, value in self.values.items() if name not in _MACHINE_SETTINGS}
