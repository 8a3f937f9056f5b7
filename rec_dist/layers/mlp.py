from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rec_dist.layers.matmul import Linear


class MLP(nn.Module):
    """ReLU layers that end in one logit per row."""

    def __init__(self, inputs: int, hidden: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(Linear(before, after) for before, after in pairwise(widths))
        self.dropout = nn.Dropout(dropout)
        self.output = Linear(widths[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = self.dropout(layer(x).relu_())
        logits: Tensor = self.output(x)
        return logits.squeeze(-1)
