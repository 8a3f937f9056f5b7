"""The memory that tables take on a rank, and the room that there is for them."""

from dataclasses import dataclass
from typing import Self

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.printing import size_text

_GPU_SHARE_FOR_TABLES = 0.85  # the rest is for dense layers, activations and NCCL
_PROCESS_BYTES = 400_000_000  # the least that a worker takes besides its tables
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Memory:
    """In bytes."""

    gpu: int = 0
    host: int = 0

    @classmethod
    def on(cls, device: str, size: int) -> Self:
        return cls(gpu=size) if device == "cuda" else cls(host=size)

    @classmethod
    def room(cls, hardware: Hardware, device: str, workers: int) -> Self:
        """For tables, on each rank. A node's ranks share its memory equally."""
        per_node = hardware.ranks_per_node or workers
        gpu = int((hardware.gpu_bytes or _NO_LIMIT) * _GPU_SHARE_FOR_TABLES) if device == "cuda" else 0
        return cls(gpu, max(0, (hardware.host_bytes or _NO_LIMIT) // per_node - _PROCESS_BYTES))

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(self.gpu + other.gpu, self.host + other.host)

    def __mul__(self, count: int) -> "Memory":
        return Memory(self.gpu * count, self.host * count)

    def fits(self, room: "Memory") -> bool:
        return self.gpu <= room.gpu and self.host <= room.host

    def text(self, like: "Memory") -> str:
        """Of those kinds of memory that `like` has any of."""
        kinds = [(self.gpu, "GPU")] * bool(like.gpu) + [(self.host, "host")] * bool(like.host)
        return " and ".join(
            f"{size_text(size) if size < _NO_LIMIT / 2**16 else 'any amount'} of {kind} memory" for size, kind in kinds
        )


class NoRoomError(UserError):
    pass
