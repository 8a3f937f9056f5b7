"""The dense layers' optimizers, by torch's functions. Its classes load its compiler, which takes most of a second."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from rec_dist.embeddings.rules import BETA1, BETA2

DenseRule = Literal["adam", "adagrad", "sgd"]


class DenseOptimizer:
    def __init__(self, rule: DenseRule, parameters: Sequence[Tensor], epsilon: float) -> None:
        self.learning_rate = 0.0
        self.state: defaultdict[Tensor, dict[str, Tensor]] = defaultdict(dict)  # under torch's names
        self._rule, self._parameters, self._epsilon = rule, list(parameters), epsilon

    @torch.no_grad()
    def step(self) -> None:
        if not self._parameters:  # FFM has none
            return
        tensors: list[Any] = [self._parameters, [parameter.grad for parameter in self._parameters]]
        options: dict[str, Any] = {"lr": self.learning_rate, "weight_decay": 0, "maximize": False, "fused": True}
        if self._rule == "adam":
            tensors += [self._states("exp_avg"), self._states("exp_avg_sq"), [], self._states("step")]
            adam(*tensors, amsgrad=False, beta1=BETA1, beta2=BETA2, eps=self._epsilon, **options)
        elif self._rule == "adagrad":
            tensors += [self._states("sum"), self._states("step")]
            adagrad(*tensors, lr_decay=0, eps=self._epsilon, **options)
        else:
            tensors.append([None] * len(self._parameters))
            sgd(*tensors, momentum=0, dampening=0, nesterov=False, **options)

    def _states(self, name: str) -> list[Tensor]:
        for parameter in self._parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = parameter.new_zeros(() if name == "step" else parameter.shape)
        return [self.state[parameter][name] for parameter in self._parameters]
