"""Training, and timing it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.outputs import local_path
from rec_dist.core.progress import Message, Report, silent

if TYPE_CHECKING:
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.loop import TrainResult
    from rec_dist.engine.settings import Recipe


def train(
    data: PathLike,
    model: str,
    out: PathLike,
    *,
    workers: int | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> TrainResult:
    """Train `model` on prepared `data` into the run folder `out`. A resumed run keeps its settings unless given."""
    from rec_dist.core.schema import Schema
    from rec_dist.data.shards import check_shards
    from rec_dist.engine import loop
    from rec_dist.engine.job import Job
    from rec_dist.engine.runs import Run, new_run, resumed_run
    from rec_dist.launchers import launch

    if resume and overwrite:
        raise UserError("--resume goes on with a run and --overwrite discards it: choose one")
    data, out = Path(data), local_path(out).resolve()
    run = Run.open(out) if resume else None
    recipe = _recipe(model, run.settings_to_resume(model) if run else {}, config, settings)
    job = Job.resolve(data, Schema.load(data), recipe, workers)
    check_shards(data, job.schema, ["train", "valid"])
    with resumed_run(run, job) if run else new_run(out, job, overwrite, report) as job:
        report(Message(f"training {job}"))
        return launch(partial(loop.train, job, out), job, report)


def bench(
    model: str,
    *,
    workload: str | None = None,
    data: PathLike | None = None,
    seconds: float = 10.0,
    workers: int | None = None,
    config: PathLike | None = None,
    report: Report = silent,
    **settings: Any,
) -> BenchResult:
    """Time training steps for about `seconds`, on prepared `data` or a generated workload."""
    from rec_dist.core.schema import Schema
    from rec_dist.data.shards import check_shards
    from rec_dist.data.workloads import write_workload
    from rec_dist.engine import bench as timing
    from rec_dist.engine.checks import refuse_idle
    from rec_dist.engine.job import Job
    from rec_dist.launchers import launch
    from rec_dist.models.behaviour import BehaviourSettings
    from rec_dist.models.comirec import RetrievalSettings

    if workload and data:
        raise UserError("--workload generates data and --data names some: choose one")
    recipe = _recipe(model, {}, config, settings)
    with TemporaryDirectory() as scratch:
        folder = Path(data or scratch)
        if not data:
            retrieves = isinstance(recipe.model_settings, RetrievalSettings)
            with_histories = retrieves or isinstance(recipe.model_settings, BehaviourSettings)
            write_workload(workload or ("amazon" if with_histories else "criteo"), folder, as_sequences=retrieves)
        job = Job.resolve(folder, Schema.load(folder), recipe, workers)
        check_shards(folder, job.schema, ["train"])
        refuse_idle(recipe, job.schema)
        job = job.fitted(report)
        report(Message(f"timing {job}"))
        return launch(partial(timing.bench, job, seconds), job, report)


def _recipe(model: str, stored: dict[str, Any], config: PathLike | None, settings: dict[str, Any]) -> Recipe:
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.engine.settings import Recipe

    return Recipe.parse(model, overlay(overlay(stored, read_config(config)), settings))
