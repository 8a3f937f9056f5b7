"""The tables' optimizers, as FBGEMM computes them. Each leaves a row alone if its gradient is zero."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Rule = Literal["adagrad", "rowwise_adagrad", "adam", "sgd", "dense"]
"""With `dense`, the tables have no optimizer of their own: the dense layers' takes them as one more parameter."""

ADAGRAD_EPSILON = 1e-10
BETA1, BETA2 = 0.9, 0.999


class Step(NamedTuple):
    rule: Rule
    rate: float
    epsilon: float


@dataclass(frozen=True)
class TableOptimizer:
    rule: Rule
    initial_accumulator: float = 0.0
    adam_epsilon: float = 1e-8

    @property
    def epsilon(self) -> float:
        return self.adam_epsilon if self.rule == "adam" else ADAGRAD_EPSILON

    def state_widths(self, width: int) -> dict[str, int]:
        """What it keeps for each row of `width`."""
        return {
            "adagrad": {"accumulators": width},
            "rowwise_adagrad": {"accumulators": 1},
            "adam": {"accumulators": width, "momenta": width},
        }.get(self.rule, {})

    def step(self, rate: float, number: int) -> Step:
        """Step `number`, counted from 1. Adam's bias corrections fold into its rate and epsilon."""
        first, second = (1 - BETA1**number, (1 - BETA2**number) ** 0.5) if self.rule == "adam" else (1, 1)
        return Step(self.rule, rate * second / first, self.epsilon * second)


def apply_step(step: Step, values: Tensor, states: dict[str, Tensor], gradients: Tensor) -> None:
    """Update rows and their states in place."""
    if step.rule == "adagrad":
        states["accumulators"].addcmul_(gradients, gradients)
    elif step.rule == "rowwise_adagrad":
        states["accumulators"].add_(gradients.square().mean(1, keepdim=True))
    elif step.rule == "adam":
        touched = gradients.ne(0).any(1, keepdim=True).float()
        states["accumulators"].lerp_(gradients.square(), touched * (1 - BETA2))
        gradients = states["momenta"].lerp_(gradients, touched * (1 - BETA1)) * touched
    if states:
        gradients = torch.div(gradients, states["accumulators"].sqrt() + step.epsilon)
    values.sub_(gradients, alpha=step.rate)
