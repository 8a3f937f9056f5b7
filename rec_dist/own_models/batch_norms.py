"""torch's batch norms see one worker's rows, filler included. These stand in for them, and see the global batch."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from rec_dist.core.errors import UserError
from rec_dist.layers.norm import BatchNorm, statistics_over_entries

_batch: ContextVar[tuple[int, Tensor | None]] = ContextVar("batch")


@contextmanager
def rows_with(rows: int, lengths: Tensor | None) -> Iterator[None]:
    """In this block the batch has so many `rows`, whose histories have these `lengths`."""
    token = _batch.set((rows, lengths))
    try:
        yield
    finally:
        _batch.reset(token)


def replace_batch_norms(model: nn.Module) -> None:
    replacements: dict[nn.Module, nn.Module] = {}  # one that is used in two places stays one
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if isinstance(module, _BatchNorm):
            if module.momentum is None or not module.track_running_stats:
                raise UserError(f"{name}: a batch norm needs a momentum, and track_running_stats=True")
            if type(module).forward not in (_BatchNorm.forward, nn.SyncBatchNorm.forward):
                raise UserError(f"{name} is a batch norm with a forward of its own: have it hold a plain one instead")
            model.set_submodule(name, replacements.setdefault(module, _GlobalBatchNorm(module)))


class _GlobalBatchNorm(BatchNorm):
    """Takes [rows, channels, ...], where the rows are those of the batch or the entries of its histories."""

    def __init__(self, norm: _BatchNorm) -> None:
        super().__init__(norm.num_features, norm.affine, norm.eps, norm.momentum or 0)
        self.mean, self.variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        if norm.affine:
            self.weight, self.bias = norm.weight, norm.bias

    def forward(self, x: Tensor) -> Tensor:
        channels_last = x.movedim(1, -1)
        with _population_of(x) if self.training else nullcontext():
            normalised = super().forward(channels_last.flatten(0, -2))
        return normalised.view_as(channels_last).movedim(-1, 1).contiguous()


def _population_of(x: Tensor) -> AbstractContextManager[None]:
    rows, lengths = _batch.get()
    if len(x) == rows:
        lengths = torch.ones(rows, dtype=torch.int64, device=x.device)
    elif lengths is None or len(x) != lengths.sum():
        raise UserError(
            f"a batch norm got shape {list(x.shape)}: expected [rows, channels, ...], "
            f"over the batch's {rows} rows or its histories' entries"
        )
    places = math.prod(x.shape[2:])
    return statistics_over_entries(nn.functional.pad(lengths * places, (0, 1)), len(x) * places)
