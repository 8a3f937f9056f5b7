from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from rec_dist.layers.dropout import Dropout
from rec_dist.layers.matmul import Linear
from rec_dist.layers.norm import BatchNorm, Dice

Activation = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh", "identity", "dice"]
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "identity": nn.Identity,
}


class MLP(nn.Module):
    """Layers of linear map, batch norm, activation and dropout, which end in one logit per row."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        activation: Activation = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(Linear(before, after, bias=not batch_norm) for before, after in pairwise(widths))
        self.norms = nn.ModuleList(BatchNorm(width) if batch_norm else nn.Identity() for width in hidden)
        self.activations = nn.ModuleList(
            Dice(n) if activation == "dice" else _ACTIVATIONS[activation]() for n in hidden
        )
        self.dropout = Dropout(dropout)
        self.output = Linear(widths[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.after_first(self.hidden[0](x) if self.hidden else x)

    def after_first(self, x: Tensor) -> Tensor:
        """All that follows the first hidden layer's linear map."""
        for n, (layer, norm, activation) in enumerate(zip(self.hidden, self.norms, self.activations, strict=True)):
            x = self.dropout(activation(norm(layer(x) if n else x)))
        logits: Tensor = self.output(x)
        return logits.squeeze(-1)
