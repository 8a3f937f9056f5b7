"""Reading a batch's rows out of one matrix, and handing their gradients back to it."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from rec_dist.core.batch import Ids, Rows


@cache
def kernels_for(device: torch.device) -> ModuleType:
    """Imported by name, so that a GPU machine needs no numba."""
    return import_module(f"{__package__}.{'cpu' if device.type == 'cpu' else 'torch'}_kernels")


class Places:
    """Where the rows that a batch names lie in a matrix, in which each table's rows follow one another.

    The kernels take each single table as a group of its own, and all the listed ones as one more.
    """

    def __init__(self, ids: Ids, offsets: Tensor, listed_starts: Sequence[int]) -> None:
        """`offsets` are the groups' first rows. The listed tables start `listed_starts` after the last of those."""
        listed = ids.listed
        if any(listed_starts):
            parts = zip(listed.split(list(ids.counts)), listed_starts, strict=True)
            listed = torch.cat([part + start for part, start in parts])
        self._kernels = kernels_for(offsets.device)
        self._single, self._listed = (offsets[:-1], ids.single), (offsets[-1:], listed[None])
        self._has_single, self._has_listed = len(offsets) > 1, bool(listed_starts)

    def read(self, matrix: Tensor) -> Rows:
        listed_vectors, listed_weights = self._gather(matrix, *self._listed)
        return Rows(*self._gather(matrix, *self._single), listed_vectors[:, 0], listed_weights[:, 0])

    def groups(self, gradients: Rows) -> Iterator[tuple[Tensor, ...]]:
        """The offsets, the ids, and the gradients of vectors and weights, for each call of a kernel."""
        if self._has_single:
            yield *self._single, gradients.vectors, gradients.weights
        if self._has_listed:
            yield *self._listed, gradients.listed_vectors[:, None], gradients.listed_weights[:, None]

    def accumulate(self, totals: Tensor, gradients: Rows) -> None:
        for group in self.groups(gradients):
            self._kernels.accumulate(totals, *group)

    def _gather(self, matrix: Tensor, offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        if ids.numel():
            return self._kernels.gather(matrix, offsets, ids)
        return matrix.new_empty(*ids.T.shape, matrix.shape[1] - 1), matrix.new_empty(ids.T.shape)
