"""Timing the training steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rec_dist.api.generating import generated, recipe_for
from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report, silent
from rec_dist.core.storage import locate
from rec_dist.launchers import connected, launch
from rec_dist.launchers.connection import cluster_for

if TYPE_CHECKING:
    from rec_dist.core.ranks import Ranks
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.job import Job


def bench(
    model: str | type,
    *,
    workload: str | None = None,
    data: PathLike | None = None,
    seconds: float = 10.0,
    workers: int | None = None,
    address: str | None = None,
    config: PathLike | None = None,
    report: Report = silent,
    **settings: Any,
) -> BenchResult:
    """Time training steps for about `seconds`, on prepared `data` or a generated workload."""
    from rec_dist.core.hardware import Hardware
    from rec_dist.core.schema import Schema
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.data.shards import check_shards
    from rec_dist.engine import bench as timing
    from rec_dist.engine.checks import refuse_idle
    from rec_dist.engine.job import Job
    from rec_dist.engine.room import check_room

    if workload and data:
        raise UserError("--workload generates data and --data names some: choose one")
    settings = overlay(read_config(config), settings)
    address = cluster_for(address, workers)
    with connected(address) as hardware, TemporaryDirectory() as scratch:
        recipe = recipe_for(workload, model, workers or (hardware or Hardware.here()).gpus, settings)
        folder = locate(data) if data else generated(recipe, workload, Path(scratch))
        job = Job.resolve(folder, Schema.load(folder), recipe, workers, hardware)
        check_shards(folder, job.schema, ["train"])
        refuse_idle(recipe, job.schema)
        check_room(job)
        job = job.fitted(report)
        report(Message(f"timing {job}"))
        if not data:
            return launch(partial(_bench_generated, job, workload, seconds), job, report, address)
        return launch(partial(timing.bench, job, seconds), job, report, address, shared=[job.data / Schema.file_name])


def _bench_generated(job: Job, workload: str | None, seconds: float, ranks: Ranks, report: Report) -> BenchResult:
    """A worker on another node than the driver's generates the same rows for itself."""
    from rec_dist.engine import bench as timing

    with TemporaryDirectory() as scratch:
        folder = job.data if job.data.exists() else generated(job.recipe, workload, Path(scratch))
        return timing.bench(replace(job, data=folder), seconds, ranks, report)
