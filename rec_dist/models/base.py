"""What the models have in common."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat
from torch import nn

from rec_dist.core.schema import Schema
from rec_dist.core.settings import Settings, Widths
from rec_dist.layers.mlp import MLP, Activation

Dim = Annotated[int, Field(gt=0, le=4096)]
Share = Annotated[float, Field(ge=0, lt=1)]


class ModelSettings(Settings):
    """Also says what the model needs of the rest: each id's table row is a vector and a first-order weight."""

    training_defaults: ClassVar[dict[str, Any]] = {}
    has_layers: ClassVar[bool] = False
    batch_sizes: ClassVar[tuple[int, int]] = (128, 4096)
    steps_per_epoch: ClassVar[int] = 200
    large_batch_table_factor: ClassVar[float] = 1.0  # of `table_rate`

    def default_batch_size(self, rows: float) -> int:
        """A power of two that gives small data enough steps to learn in, and large data full speed."""
        smallest, largest = self.batch_sizes
        return min(largest, max(smallest, 1 << round(math.log2(max(1, rows / self.steps_per_epoch)))))

    def table_rate(self, ids: float) -> float:
        """Adagrad's default. The logit moves with each of a row's ids, so the more there are, the smaller the steps."""
        return min(0.05, 0.125 / ids**0.5)

    def vector_width(self, schema: Schema) -> int:
        return 0

    def vector_start(self) -> tuple[Literal["normal", "uniform"], float]:
        return "normal", 0.0

    def linear_terms(self) -> set[Literal["bias", "first_order"]]:
        """What `Embedded.linear` adds up, besides the weighted raw numbers."""
        return {"bias", "first_order"}


class VectorSettings(ModelSettings):
    dim: Dim = 16
    init_std: PositiveFloat = 0.01

    def vector_width(self, schema: Schema) -> int:
        return self.dim

    def vector_start(self) -> tuple[Literal["normal", "uniform"], float]:
        return "normal", self.init_std


class DeepSettings(VectorSettings):
    training_defaults: ClassVar[dict[str, Any]] = {"learning_rate": None}
    has_layers = True

    hidden: Widths = (400, 400, 400)
    activation: Activation = "relu"
    dropout: Share = 0.0
    batch_norm: bool = False

    def mlp(self, inputs: int) -> MLP:
        return MLP(inputs, self.hidden, self.activation, self.dropout, self.batch_norm)

    def idle(self) -> dict[str, str]:
        return {} if self.hidden else dict.fromkeys(["activation", "dropout", "batch_norm"], "without hidden layers")


class OptionalLinearSettings(DeepSettings):
    """For the models whose papers have no first-order term."""

    linear: bool = False

    def linear_terms(self) -> set[Literal["bias", "first_order"]]:
        return {"bias", "first_order"} if self.linear else {"bias"}


class Model(nn.Module):
    settings_type: ClassVar[type[ModelSettings]]


class CtrModel(Model):
    """Maps `Embedded` to logits [batch]. It is built from the schema and an instance of its `settings_type`."""
