from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rec_dist.layers.dropout import Dropout
from rec_dist.layers.matmul import Linear
from rec_dist.layers.norm import BatchNorm

Activation = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh", "identity"]
_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "identity": lambda x: x}


class MLP(nn.Module):
    """Layers of linear map, batch norm, activation and dropout, which end in one logit per row."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], activation: Activation, dropout: float, batch_norm: bool
    ) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(Linear(before, after, bias=not batch_norm) for before, after in pairwise(widths))
        self.norms = nn.ModuleList(BatchNorm(width) if batch_norm else nn.Identity() for width in hidden)
        self.activation = _IN_PLACE.get(activation) or getattr(functional, activation)
        self.dropout = Dropout(dropout)
        self.output = Linear(widths[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = self.dropout(self.activation(norm(layer(x))))
        logits: Tensor = self.output(x)
        return logits.squeeze(-1)
