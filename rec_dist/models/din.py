from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import nn

from rec_dist.core.batch import Behaviour
from rec_dist.core.schema import Schema
from rec_dist.core.settings import Widths
from rec_dist.layers.activation_unit import ActivationUnit
from rec_dist.layers.matmul import Linear
from rec_dist.layers.mlp import Activation
from rec_dist.layers.pooling import softmax_in_runs, weighted_sums
from rec_dist.models.behaviour import BehaviourModel, BehaviourSettings, Scored


class DINSettings(BehaviourSettings):
    attention: Literal["softmax", "unnormalised"] = "softmax"
    attention_hidden: Annotated[Widths, Field(min_length=1)] = (80, 40)
    attention_activation: Activation = "sigmoid"
    batch_aware_l2: NonNegativeFloat = 0.0


class DIN(BehaviourModel):
    """A history summed with weights that depend on the candidate (Zhou et al., 2018)."""

    settings_type = DINSettings

    def __init__(self, schema: Schema, settings: DINSettings) -> None:
        super().__init__()
        width, context = settings.widths(schema)
        self.unit = ActivationUnit(width, settings.attention_hidden, settings.attention_activation)
        self.softmax = settings.attention == "softmax"
        self.interest = Linear(width, width)
        nn.init.eye_(self.interest.weight)  # so that its product with the candidate measures their match from the start
        self.mlp = settings.mlp(3 * width + context)

    def forward(self, x: Behaviour) -> Scored:
        weights = self.unit(x.candidate, x.history, x.lengths)[:, None].to(x.history)
        if self.softmax:
            weights = softmax_in_runs(weights / x.history.shape[1] ** 0.5, x.lengths)
        interest = self.interest(weighted_sums(weights, x.history, x.lengths)[:, 0])
        return Scored(x.linear + self.mlp(torch.cat([interest, x.candidate, interest * x.candidate, x.context], dim=1)))
