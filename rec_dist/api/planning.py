"""Where a job's tables would go, on hardware that need not be at hand."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rec_dist.api.generating import generated, recipe_for
from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate

if TYPE_CHECKING:
    from rec_dist.core.hardware import Hardware
    from rec_dist.engine.forecast import Forecast

_GPUS_PER_NODE = 8


def plan(
    data: PathLike | None,
    model: str | type,
    *,
    workload: str | None = None,
    workers: int | None = None,
    gpu_memory: float | None = None,
    host_memory: float | None = None,
    workers_per_node: int | None = None,
    config: PathLike | None = None,
    report: Report = silent,
    **settings: Any,
) -> Forecast:
    """The placement, memory and traffic of training on prepared `data` or a named `workload`.

    It is for this machine, unless `gpu_memory` (GB of each GPU) or `host_memory` (GB of each node) describes another.
    If the tables would not fit, the UserError says why.
    """
    from rec_dist.core.schema import Schema
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.engine.checks import refuse_idle
    from rec_dist.engine.forecast import forecast
    from rec_dist.engine.job import Job

    if bool(data) == bool(workload):
        raise UserError("name either prepared data or, with --workload, a shape to generate")
    hardware = _hardware(workers or 1, gpu_memory, host_memory, workers_per_node)
    recipe = recipe_for(workload, model, workers or hardware.gpus, overlay(read_config(config), settings))
    if gpu_memory and recipe.train.device == "cpu":
        raise UserError("--gpu-memory has no effect with device=cpu")
    with TemporaryDirectory() as scratch:
        folder = locate(data) if data else generated(recipe, workload, Path(scratch))
        job = Job.resolve(folder, Schema.load(folder), recipe, workers, hardware)
        refuse_idle(recipe, job.schema)
        return forecast(job, report)


def _hardware(workers: int, gpu_memory: float | None, host_memory: float | None, per_node: int | None) -> Hardware:
    from rec_dist.core.hardware import Hardware

    for name, value in {"gpu-memory": gpu_memory, "host-memory": host_memory, "workers-per-node": per_node}.items():
        if value is not None and not 0 < value <= 1e6:
            raise UserError(f"--{name} {value:g}: expected a number above 0, and a million at most")
    if gpu_memory:
        hardware = Hardware(gpus=workers, gpu_bytes=int(gpu_memory * 1e9), gpu_bf16=True)
        per_node = per_node or _GPUS_PER_NODE
    else:
        hardware = Hardware.here()
    host_bytes = int(host_memory * 1e9) if host_memory else hardware.host_bytes
    return replace(hardware, host_bytes=host_bytes, ranks_per_node=min(per_node, workers) if per_node else None)
