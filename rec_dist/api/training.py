"""Training, and timing it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, overload

from rec_dist.api.generating import generated, recipe_for
from rec_dist.api.paths import PathLike, as_names
from rec_dist.api.reporting import compare
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report, silent
from rec_dist.core.storage import locate
from rec_dist.launchers import connected, launch

if TYPE_CHECKING:
    from rec_dist.core.ranks import Ranks
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.job import Job
    from rec_dist.engine.loop import TrainResult
    from rec_dist.engine.plans import PlannedRun
    from rec_dist.reports.comparing import Comparison


@overload
def train(data: PathLike, model: str, out: PathLike, **options: Any) -> TrainResult: ...
@overload
def train(data: PathLike, model: list[str], out: PathLike, **options: Any) -> Comparison: ...
def train(
    data: PathLike,
    model: str | list[str],
    out: PathLike,
    *,
    workers: int | None = None,
    address: str | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> TrainResult | Comparison:
    """Train `model` on prepared `data` into the run folder `out`. A resumed run keeps its settings unless given.

    Several models, as a list or with commas between, train into `out`/MODEL in turn, and their comparison is returned.
    """
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.engine.plans import planned_run, planned_runs
    from rec_dist.serving.scoring import SCORING_SETTINGS

    if resume and overwrite:
        raise UserError("--resume goes on with a run and --overwrite discards it: choose one")
    rows, folder, models = locate(data), locate(out).resolve(), as_names(model)
    settings = overlay(read_config(config), settings)
    with connected(address) as hardware:
        if len(models) < 2:
            plan = planned_run(rows, "".join(models), folder, settings, workers, resume, overwrite, hardware)
            return _trained(plan, address, report)
        plans = planned_runs(rows, models, folder, settings, workers, resume, overwrite, hardware)
        job = plans[0].job
        for plan in plans:
            _trained(plan, address, report)
        runs, machine = (
            [str(plan.folder) for plan in plans],
            {k: settings[k] for k in settings.keys() & SCORING_SETTINGS},
        )
        return compare(runs, workers=job.workers, address=address, device=job.device, report=report, **machine)


def _trained(plan: PlannedRun, address: str | None, report: Report) -> TrainResult:
    from rec_dist.engine import loop
    from rec_dist.engine.runs import RunFile

    with plan.opened(report) as job:
        report(Message(f"training {job}"))
        shared = [job.data / job.schema.file_name, plan.folder / RunFile.file_name]
        return launch(partial(loop.train, job, plan.folder), job, report, address, shared=shared, resumable=True)


def bench(
    model: str,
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
