"""What each worker reserves on a Ray cluster, where it goes, and what happens when it is lost."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.settings import Settings


class WorkerSettings(Settings):
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: Annotated[float, Field(ge=0.01, le=1)] = 1
    placement: Literal["pack", "spread"] = "pack"
    restarts: NonNegativeInt = 3
    wait_minutes: PositiveFloat = 10

    def reserved_cpus(self, hardware: Hardware, device: str) -> int:
        """By default, a GPU's share of its node's, or one."""
        shares = [node.cpus // node.gpus for node in hardware.nodes if node.gpus and device == "cuda"]
        return self.cpus_per_worker or max(1, int(min(shares, default=1) * self.gpus_per_worker))

    def placed(self, hardware: Hardware, device: str, workers: int) -> Hardware:
        """With the most workers that one of a cluster's nodes will get. Refuses a cluster that is too small."""
        if not hardware.nodes:
            return hardware
        cpus = self.reserved_cpus(hardware, device)
        room = [node.cpus // cpus for node in hardware.nodes]
        needs = f"cpus_per_worker={cpus}"
        if device == "cuda":
            most = workers if self.gpus_per_worker == 1 else 1  # NCCL refuses two ranks on one GPU
            room = [min(fits, node.gpus, most) for fits, node in zip(room, hardware.nodes, strict=True)]
            needs += " and a GPU" if self.gpus_per_worker == 1 else " and, to share a GPU, a node"
        if sum(room) < workers:
            raise UserError(
                f"--workers {workers}: with {needs} each, the cluster has room for {sum(room)} "
                f"({sum(node.cpus for node in hardware.nodes)} CPUs and {hardware.gpus} GPUs on {len(room)} nodes)"
            )
        if self.placement == "pack":
            return replace(hardware, ranks_per_node=min(workers, max(room)))
        levels = range(math.ceil(workers / len(room)), workers + 1)
        return replace(hardware, ranks_per_node=next(n for n in levels if sum(min(n, r) for r in room) >= workers))
