"""Batch statistics over the whole global batch, without the rows that only fill it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

Sum = Callable[[Tensor], Tensor]

_population: ContextVar[tuple[Tensor, Sum]] = ContextVar("population")


@contextmanager
def statistics_over(real: Tensor, sum_over_ranks: Sum) -> Iterator[None]:
    """In this block, `BatchNorm` counts the rows that are `real`, on all ranks."""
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

    def __init__(self, width: int, affine: bool = True, epsilon: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.affine, self.epsilon, self.momentum = affine, epsilon, momentum
        if affine:
            self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            if self.training:
                normalised = self._by_batch(x.to(self.mean))
            else:
                normalised = (x - self.mean) * (self.variance + self.epsilon).rsqrt()
            return torch.addcmul(self.bias, normalised, self.weight) if self.affine else normalised

    def _by_batch(self, x: Tensor) -> Tensor:
        real, total = _population.get((x.new_ones(len(x)), lambda tensor: tensor))
        real = real.to(x)
        count, mean, squares = _moments(x.detach(), real, total)
        momentum = self.momentum * (count > 1).to(x)
        self.mean.lerp_(mean, momentum)
        self.variance.lerp_(squares / (count - 1).clamp(min=1), momentum)
        scale = (squares / count + self.epsilon).rsqrt()
        normalised: Tensor = _Normalised.apply(x, mean, scale, real / count, total)
        return normalised


def _moments(x: Tensor, real: Tensor, total: Sum) -> tuple[Tensor, Tensor, Tensor]:
    """The real rows' count (at least 1), mean and squared deviations, from one sum over ranks.

    Each rank takes deviations from its own mean, and they are joined in float64, so that no digits cancel.
    """
    count = real.sum(0, keepdim=True)
    mean = real @ x / count.clamp(min=1)
    squares, mean = (real @ (x - mean).square_()).double(), mean.double()
    joined = total(torch.cat([count, count * mean, squares + count * mean**2]))
    count, (sums, squares) = joined[0].clamp(min=1), joined[1:].chunk(2)
    return count.to(x), (sums / count).to(x), (squares - sums**2 / count).clamp(min=0).to(x)


class _Normalised(torch.autograd.Function):
    """Its gradient allows for each row's share in the mean and the scale, by one more sum over ranks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mean: Tensor, scale: Tensor, shares: Tensor, total: Sum) -> Tensor:
        normalised = (x - mean).mul_(scale)
        ctx.total = total
        ctx.save_for_backward(normalised, scale, shares)
        return normalised

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        normalised, scale, shares = ctx.saved_tensors
        of_mean, of_scale = ctx.total(torch.stack([grad.sum(0), (grad * normalised).sum(0)]))
        through_moments = torch.addcmul(of_mean, normalised, of_scale)
        return torch.addcmul(grad, through_moments, shares[:, None], value=-1).mul_(scale), None, None, None, None
