"""What a job may run on: this machine, or the nodes of a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from rec_dist.core.machine import usable_memory


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Hardware:
    """Where nodes differ, give the least of each. A size of None is unknown, and sets no limit."""

    gpus: int = 0  # on all nodes together
    gpu_bytes: int | None = None  # of one GPU
    host_bytes: int | None = None  # of one node
    gpu_bf16: bool = False  # whether it multiplies bf16 itself: emulated, that is many times slower than fp32
    cpu_bf16: bool = False
    ranks_per_node: int | None = None  # None if all share one node
    nodes: tuple[Node, ...] = ()  # of a Ray cluster
    started: int | None = None  # workers that run already, as under torchrun

    @classmethod
    def least(cls, machines: Sequence[Self], **totals: Any) -> Self:
        return cls(
            gpu_bytes=min((machine.gpu_bytes for machine in machines if machine.gpu_bytes), default=None),
            host_bytes=min((machine.host_bytes for machine in machines if machine.host_bytes), default=None),
            gpu_bf16=all(machine.gpu_bf16 for machine in machines),
            cpu_bf16=all(machine.cpu_bf16 for machine in machines),
            **totals,
        )

    @classmethod
    def here(cls) -> Self:
        gpus = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
        return cls(
            gpus=len(gpus),
            gpu_bytes=min((gpu.total_memory for gpu in gpus), default=None),
            host_bytes=usable_memory(),
            gpu_bf16=bool(gpus) and all(gpu.major >= 8 for gpu in gpus),
            cpu_bf16=bool(torch.cpu._is_avx512_bf16_supported()),
        )
