"""Batch statistics over the whole global batch, without the rows that only fill it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

Sum = Callable[[Tensor], Tensor]

_population: ContextVar[tuple[Tensor, Sum]] = ContextVar("population")
_MOMENTUM = 0.1


@contextmanager
def statistics_over(real: Tensor, sum_over_ranks: Sum) -> Iterator[None]:
    """In this block, `BatchNorm` counts the rows that are `real`, on all ranks. The sum must be differentiable."""
    token = _population.set((real, sum_over_ranks))
    try:
        yield
    finally:
        _population.reset(token)


@contextmanager
def statistics_over_entries(lengths: Tensor, count: int) -> Iterator[None]:
    """In this block, the rows are the `count` entries of each row's list, and then of one list of filler."""
    real, total = _population.get((torch.ones_like(lengths[:-1]), lambda tensor: tensor))
    real = nn.functional.pad(real, (0, 1))
    with statistics_over(real.repeat_interleave(lengths, output_size=count), total):
        yield


class Dice(nn.Module):
    """A leaky rectifier whose bend follows the batch's mean and spread (Zhou et al., 2018)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = BatchNorm(width, affine=False, epsilon=1e-9)
        self.alpha = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.addcmul(self.alpha, self.norm(x).sigmoid(), 1 - self.alpha)


class BatchNorm(nn.Module):
    """What `nn.BatchNorm1d` would do in one process. torch's `SyncBatchNorm` needs GPUs, and counts every row."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, affine: bool = True, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.affine, self.epsilon = affine, epsilon
        if affine:
            self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            centred, variance = self._centred(x.to(self.mean)) if self.training else (x - self.mean, self.variance)
            scale = (variance + self.epsilon).rsqrt()
            return torch.addcmul(self.bias, centred, self.weight * scale) if self.affine else centred * scale

    def _centred(self, x: Tensor) -> tuple[Tensor, Tensor]:
        real, total = _population.get((x.new_ones(len(x)), lambda tensor: tensor))
        real = real.to(x)
        sums = total(torch.cat([real @ x, real.sum()[None]]))
        count = sums[-1].detach()
        mean = sums[:-1] / count.clamp(min=1)
        centred = x - mean
        squares = total(real @ centred.square())
        momentum = _MOMENTUM * (count > 1).to(x)
        self.mean.lerp_(mean.detach(), momentum)
        self.variance.lerp_(squares.detach() / (count - 1).clamp(min=1), momentum)
        return centred, squares / count.clamp(min=1)
