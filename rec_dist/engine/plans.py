"""Runs that are ready to start: settings, data and folder have all been checked, and nothing has been written."""

from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.core.settings import overlay
from rec_dist.core.storage import Location
from rec_dist.data.shards import check_shards
from rec_dist.engine.job import Job
from rec_dist.engine.room import check_room
from rec_dist.engine.run_folders import check_new_run, new_run, open_to_resume, resumed_run
from rec_dist.engine.runs import Run, RunFile
from rec_dist.engine.settings import Recipe
from rec_dist.own_models.choosing import Choice, model_type


@dataclass(frozen=True)
class PlannedRun:
    folder: Location
    job: Job
    resumed: Run | None
    overwrite: bool

    def opened(self, report: Report) -> AbstractContextManager[Job]:
        return (
            resumed_run(self.resumed, self.job, report)
            if self.resumed
            else new_run(self.folder, self.job, self.overwrite, report)
        )


def planned_run(
    data: Location,
    model: Choice,
    out: Location,
    settings: dict[str, Any],
    workers: int | None,
    resume: bool,
    overwrite: bool,
    hardware: Hardware | None = None,
) -> PlannedRun:
    run = open_to_resume(out) if resume else None
    recipe = Recipe.parse(model, overlay(run.settings_to_resume(model) if run else {}, settings))
    job = Job.resolve(data, Schema.load(data), recipe, workers, hardware)
    check_room(job)
    check_shards(data, job.schema, ["train", "valid"])
    if run:
        run.check_resumable(job)
    else:
        check_new_run(out, job, overwrite)
    return PlannedRun(out, job, run, overwrite)


def planned_runs(
    data: Location,
    choices: Sequence[Choice],
    out: Location,
    settings: dict[str, Any],
    workers: int | None,
    resume: bool,
    overwrite: bool,
    hardware: Hardware | None = None,
) -> list[PlannedRun]:
    """One for each model, in `out`/MODEL, to be compared. Resuming starts those that had not been reached."""
    models = {str(choice): model_type(choice).settings_type.model_fields.keys() for choice in choices}
    if len({model.casefold() for model in models}) < len(choices):  # as some file systems compare names
        raise UserError("--model names a model twice")
    if out.is_file() or (out / RunFile.file_name).exists():
        raise UserError(f"{out} is a file or a run already, and several models need a folder for their runs")
    started = [model for model in models if (out / model / RunFile.file_name).exists()]
    if resume and not started:
        raise UserError(f"{out} holds no run of {' or '.join(models)} to resume")
    schema = Schema.load(data)
    if not schema.splits[usual_split(schema)].rows:
        raise UserError(f"{data} has no held-out rows to compare models on: train them one at a time")
    check_shards(data, schema, ["test"])
    plans = []
    for model, choice in zip(models, choices, strict=True):
        try:
            own = _settings_of(model, models, settings)
            resumed = resume and model in started
            plans.append(planned_run(data, choice, out / model, own, workers, resumed, overwrite, hardware))
        except UserError as error:
            raise UserError(f"{model}: {error}") from None
    return plans


def usual_split(schema: Schema) -> str:
    """The one that runs are compared on."""
    return "valid" if schema.splits["valid"].rows and not schema.splits["test"].rows else "test"


def _settings_of(model: str, names: Mapping[str, Set[str]], settings: dict[str, Any]) -> dict[str, Any]:
    """A setting goes to those of the models that have it, and one under a model's name to that model alone."""
    others = set(names).union(*names.values()) - names[model]
    own = settings.get(model, {})
    if not isinstance(own, dict):
        raise UserError(f"expected its own settings under its name, as in --set {model}.epochs=2")
    return overlay({name: value for name, value in settings.items() if name not in others}, own)
