"""Cross networks: `x_{l+1} = x_0 * f_l(x_l) + x_l`, on [batch, width]."""

import torch
from torch import Tensor, nn

from rec_dist.layers.matmul import Linear, linear


class Cross(nn.Module):
    def dot(self, x0: Tensor, weight: Tensor) -> Tensor:
        """The output's product with `weight` [1, width]. -> [batch]"""
        return linear(self(x0), weight)[:, 0]


class VectorCross(Cross):
    """`x_{l+1} = x_0 * (x_l . w_l) + b_l + x_l` (Wang et al., 2017).

    Every `x_l` is a multiple of `x_0` plus the biases so far, so only that one number per row goes through the layers.
    """

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(layers, width) * (2 / (width + 1)) ** 0.5)
        self.biases = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        return torch.addcmul(self.biases.sum(0), x0, self._multiples(x0 @ self.weights.T)[:, None])

    def dot(self, x0: Tensor, weight: Tensor) -> Tensor:
        dots = x0 @ torch.cat([self.weights, weight]).T
        return self._multiples(dots[:, :-1]) * dots[:, -1] + (self.biases * weight).sum()

    def _multiples(self, dots: Tensor) -> Tensor:
        """From each layer's `x_0 . w_l`."""
        multiple, shift = self.weights.new_ones(len(dots)), torch.zeros_like(self.biases[0])
        for weight, bias, layer_dots in zip(self.weights, self.biases, dots.T, strict=True):
            multiple = multiple + multiple * layer_dots + (shift * weight).sum()
            shift = shift + bias
        return multiple


class MatrixCross(Cross):
    """`x_{l+1} = x_0 * (W_l x_l + b_l) + x_l`, with `W_l` of full or given `rank` (Wang et al., 2021)."""

    def __init__(self, width: int, layers: int, rank: int | None = None) -> None:
        super().__init__()
        self.down = nn.ModuleList(Linear(width, rank, bias=False) if rank else nn.Identity() for _ in range(layers))
        self.up = nn.ModuleList(Linear(rank or width, width) for _ in range(layers))

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for down, up in zip(self.down, self.up, strict=True):
            x = torch.addcmul(x, x0, up(down(x)))
        return x


class MixtureCross(Cross):
    """Low-rank experts `U tanh(C tanh(V x_l)) + b_l`, mixed by one softmax gate for all layers.

    The gates add up to 1, so they can weigh the experts' narrow outputs, and all `U` are applied in one product.
    """

    def __init__(self, width: int, layers: int, rank: int, experts: int) -> None:
        super().__init__()
        self.gate = Linear(width, experts, bias=False)
        self.down = nn.ModuleList(Linear(width, experts * rank, bias=False) for _ in range(layers))
        self.cores = nn.Parameter(torch.randn(layers, experts, rank, rank) / rank**0.5)
        self.up = nn.ModuleList(Linear(experts * rank, width) for _ in range(layers))

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for down, cores, up in zip(self.down, self.cores, self.up, strict=True):
            narrow = torch.einsum("eij,bej->bei", cores, down(x).tanh().unflatten(1, cores.shape[:2])).tanh()
            x = torch.addcmul(x, x0, up((narrow * self.gate(x).softmax(1)[..., None]).flatten(1)))
        return x
