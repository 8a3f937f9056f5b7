"""Training."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from rec_dist.api.paths import PathLike, as_names, if_given
from rec_dist.api.reporting import compare
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report, silent
from rec_dist.core.storage import locate
from rec_dist.launchers import connected, launch
from rec_dist.launchers.connection import cluster_for

if TYPE_CHECKING:
    from rec_dist.engine.loop import TrainResult
    from rec_dist.engine.plans import PlannedRun
    from rec_dist.reports.comparing import Comparison


@overload
def train(data: PathLike, model: str | type, out: PathLike, **options: Any) -> TrainResult: ...
@overload
def train(data: PathLike, model: list[str] | list[str | type], out: PathLike, **options: Any) -> Comparison: ...
def train(
    data: PathLike,
    model: str | type | list[str] | list[str | type],
    out: PathLike,
    *,
    workers: int | None = None,
    address: str | None = None,
    config: PathLike | None = None,
    init: PathLike | None = None,
    vectors: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> TrainResult | Comparison:
    """Train `model` on prepared `data` into the run folder `out`. A resumed run keeps its settings unless given.

    With `init`, it starts from that run's best checkpoint and settings. `vectors` are pretrained ones by field: a file,
    a frame or a mapping, keyed by raw id. The setting `freeze` names the fields whose vectors are not to learn.

    A model of your own is named as "FILE.py:CLASS", or given as the class itself.
    Several models, as a list or with commas between, train into `out`/MODEL in turn, and their comparison is returned.
    """
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.engine.plans import Beginning, planned_run, planned_runs
    from rec_dist.own_models.choosing import chosen
    from rec_dist.own_models.source import ModelSource
    from rec_dist.own_models.trust import trust
    from rec_dist.serving.scoring import SCORING_SETTINGS

    if resume and overwrite:
        raise UserError("--resume goes on with a run and --overwrite discards it: choose one")
    rows, folder = locate(data), locate(out).resolve()
    named = as_names(model) if isinstance(model, str) else model if isinstance(model, Sequence) else [model]
    models = [chosen(one) for one in named or [""]]
    for source in (one for one in models if isinstance(one, ModelSource)):
        trust(source)
    settings = overlay(read_config(config), settings)
    address = cluster_for(address, workers)
    beginning = Beginning(resume, overwrite, if_given(init), {} if vectors is None else vectors)
    with connected(address) as hardware:
        if len(models) < 2:
            plan = planned_run(rows, models[0], folder, settings, workers, beginning, hardware)
            return _trained(plan, address, report)
        plans = planned_runs(rows, models, folder, settings, workers, beginning, hardware)
        job = plans[0].job
        for plan in plans:
            _trained(plan, address, report)
            gc.collect()  # sharded tables, which lie in cycles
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
