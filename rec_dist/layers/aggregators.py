"""KGAT's three ways to merge a node's vector with its neighbours' message."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from rec_dist.layers.dropout import Dropout
from rec_dist.layers.matmul import Linear

Aggregation = Literal["bi_interaction", "gcn", "graphsage"]

_SLOPE = 0.2
_CPU_ROWS = 4096  # few enough that the temporaries stay in the cache


class Aggregator(nn.Module):
    def __init__(self, kind: Aggregation, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.concatenates = kind == "graphsage"
        self.first = Linear(inputs * (1 + self.concatenates), outputs)
        self.second = Linear(inputs, outputs) if kind == "bi_interaction" else None
        self.dropout = Dropout(dropout)

    def forward(self, own: Tensor, messages: Tensor) -> Tensor:
        if not own.is_cpu or len(own) <= _CPU_ROWS:
            return self._merge(own, messages)
        return torch.cat(list(map(self._merge, own.split(_CPU_ROWS), messages.split(_CPU_ROWS))))

    def _merge(self, own: Tensor, messages: Tensor) -> Tensor:
        merged = leaky_relu_(self.first(torch.cat([own, messages], 1) if self.concatenates else own + messages), _SLOPE)
        if self.second:
            merged = merged + leaky_relu_(self.second(own * messages), _SLOPE)
        return self.dropout(merged).to(own.dtype)
