"""A worker's place in the job, and the collectives among workers. Alone, each collective does nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from rec_dist.core.transfers import on_device

_DIRECT_RANKS, _DIRECT_BYTES = 4, 1 << 20


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (devices are immutable)
    per_node: int | None = None  # neighbouring ranks that share a node; None if all do

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """On this rank's device, without waiting for it."""
        return on_device(array, self.device)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum over ranks, in place."""
        self.start_sum(tensor)()
        return tensor

    def start_sum(self, tensor: Tensor) -> Callable[[], object]:
        """Begin summing in place, and return the function that waits for it."""
        if self.size == 1 or not tensor.numel():
            return lambda: None
        if tensor.is_cpu and self.size <= _DIRECT_RANKS and tensor.nbytes * (self.size - 1) <= _DIRECT_BYTES:
            return self._start_direct_sum(tensor.detach())
        return dist.all_reduce(tensor, async_op=True).wait

    def _start_direct_sum(self, tensor: Tensor) -> Callable[[], object]:
        """Each rank sends to every other. That takes one round, where gloo's ring takes several and a thread."""
        parts = [
            tensor.contiguous() if rank == self.rank else tensor.new_empty(tensor.shape) for rank in range(self.size)
        ]
        others = [rank for rank in range(self.size) if rank != self.rank]
        transfers: list[Any] = [dist.irecv(parts[rank], rank) for rank in others]
        transfers += [dist.isend(parts[self.rank], rank) for rank in others]

        def finish() -> None:
            for transfer in transfers:
                transfer.wait()
            tensor.copy_(reduce(torch.add, parts))  # in one order, so that all ranks get the same bits

        return finish

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """The sum over ranks, where each rank's loss depends on it and the losses are summed too."""
        return _Sum.apply(tensor, self) if self.size > 1 else tensor

    def gather(self, value: float) -> list[float]:
        """Each rank's value."""
        values = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        values[self.rank] = value
        return self.sum(values).tolist()

    def concatenate(self, *tensors: Tensor) -> list[Tensor]:
        """Join each tensor with the other ranks'. On one rank all have one length, which ranks need not share."""
        if self.size == 1:
            return list(tensors)
        lengths = [int(length) for length in self.gather(len(tensors[0]))]
        joined = []
        for tensor in tensors:
            parts = tensor.new_empty(self.size, max(lengths), *tensor.shape[1:])
            if parts.numel():
                parts[self.rank, : len(tensor)] = tensor
                dist.all_gather(list(parts), parts[self.rank])
            joined.append(torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)]))
        return joined

    def sum_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """The sum over ranks of an array in the host's memory."""
        return self.sum(torch.tensor(array, device=self.device)).cpu().numpy() if self.size > 1 else array

    def join_arrays(self, array: NDArray[Any]) -> NDArray[Any]:
        """Every rank's array, one after another."""
        return self.concatenate(torch.tensor(array, device=self.device))[0].cpu().numpy() if self.size > 1 else array

    def route(self, counts: NDArray[np.int64]) -> "Route":
        """The way for an array's first `counts[0]` rows to rank 0, the next `counts[1]` to rank 1, and so on."""
        everyones = self.join_arrays(counts[None])
        return Route(self, counts.tolist(), everyones[:, self.rank].tolist())

    def barrier(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()


@dataclass(frozen=True)
class Route:
    ranks: Ranks
    sent: list[int]  # rows, by rank
    received: list[int]

    @property
    def back(self) -> "Route":
        """The way for an answer to each row that came."""
        return Route(self.ranks, self.received, self.sent)

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        """The rows for this rank, in the order of their senders."""
        if self.ranks.size == 1:
            return array
        outgoing = torch.from_numpy(np.ascontiguousarray(array)).to(self.ranks.device)
        incoming = outgoing.new_empty(sum(self.received), *array.shape[1:])
        dist.all_to_all_single(incoming, outgoing, self.received, self.sent)
        return incoming.cpu().numpy()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        return ranks.sum(tensor.clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.ranks.sum(grad.clone(memory_format=torch.contiguous_format)), None
