"""What the CTR models over a user's history have in common."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from rec_dist.core.schema import Schema
from rec_dist.core.settings import Widths
from rec_dist.layers.mlp import Activation
from rec_dist.models.base import DeepSettings, Dim, Model


class BehaviourSettings(DeepSettings):
    training_defaults: ClassVar[dict[str, Any]] = {
        "monitor": "auc",
        "epochs": 4,
        "learning_rate": 0.001,
        "table_accumulator": 0.1,
    }

    dim: Dim = 64
    hidden: Widths = (200, 80)
    activation: Activation = "dice"

    def table_rate(self, ids: float) -> float:
        return 0.2

    def widths(self, schema: Schema) -> tuple[int, int]:
        """Of `Behaviour.candidate`, and of `Behaviour.context`."""
        paired = len({field.table for field in schema.histories})
        others = sum(not field.history for field in schema.embedded) - paired
        return paired * self.dim, others * self.dim + len(schema.raw)

    @property
    def samples_negatives(self) -> bool:
        return False


class Scored(NamedTuple):
    logits: Tensor  # [batch]
    step_losses: Tensor | None = (
        None  # [ids]: a second loss, for each history entry. That of a row's first is not counted
    )


class BehaviourModel(Model):
    """Maps `Behaviour` to `Scored`."""
