"""A worker's place in the job, and the collectives among workers. Alone, each collective does nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (devices are immutable)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum over ranks, in place."""
        self.start_sum(tensor)()
        return tensor

    def start_sum(self, tensor: Tensor) -> Callable[[], object]:
        """Begin summing in place, and return the function that waits for it."""
        work = dist.all_reduce(tensor, async_op=True) if self.size > 1 else None
        return work.wait if work else lambda: None

    def concatenate(self, tensor: Tensor, dim: int = 0) -> Tensor:
        """Join the ranks' tensors, which have one shape."""
        if self.size == 1:
            return tensor
        parts = [tensor.new_empty(tensor.shape) for _ in range(self.size)]
        dist.all_gather(parts, tensor.contiguous())
        return torch.cat(parts, dim)

    def in_turn(self, vector: Tensor) -> Iterator[Tensor]:
        """Yield each rank's vector, of any length, holding one at a time."""
        lengths = self.concatenate(torch.tensor([len(vector)], device=vector.device))
        for rank, length in enumerate(lengths.tolist()):
            part = vector if rank == self.rank else vector.new_empty(length)
            if self.size > 1 and length:
                dist.broadcast(part, rank)
            yield part

    def barrier(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()
