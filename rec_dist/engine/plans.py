"""Runs that are ready to start: settings, data and folder have all been checked, and nothing has been written."""

from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Schema
from rec_dist.core.settings import overlay
from rec_dist.core.storage import Location
from rec_dist.data.shards import check_shards
from rec_dist.engine.job import Job
from rec_dist.engine.pretrained import VECTORS_FILE, Pretrained, check_frozen, frozen_notes, planned_vectors
from rec_dist.engine.room import check_room
from rec_dist.engine.run_folders import check_new_run, new_run, open_to_resume, resumed_run
from rec_dist.engine.runs import Run, RunFile
from rec_dist.engine.settings import Recipe
from rec_dist.engine.warm_starts import inherited_settings, open_parent, start_notes, started_again, started_from
from rec_dist.own_models.choosing import Choice, model_type


@dataclass(frozen=True)
class Beginning:
    """How a job is to begin, as the user has put it."""

    resume: bool = False
    overwrite: bool = False
    init: Location | None = None
    vectors: Mapping[str, Any] = field(default_factory=dict)  # by field


@dataclass(frozen=True)
class PlannedRun:
    folder: Location
    job: Job
    resumed: Run | None
    overwrite: bool
    vectors: Sequence[Pretrained]

    def opened(self, report: Report) -> AbstractContextManager[Job]:
        if self.resumed:
            return resumed_run(self.resumed, self.job, report)
        for note in (*start_notes(self.job), *frozen_notes(self.job, self.vectors)):
            report(Message(note))
        train = self.job.recipe.train
        if not (self.job.schema.splits["valid"].rows or train.max_steps):
            report(Message(f"no validation rows can tell when to stop: setting epochs={train.epochs} does"))
        return new_run(self.folder, self.job, self.overwrite, report, self.vectors)


def planned_run(
    data: Location,
    model: Choice,
    out: Location,
    settings: dict[str, Any],
    workers: int | None,
    beginning: Beginning,
    hardware: Hardware | None = None,
) -> PlannedRun:
    run = open_to_resume(out) if beginning.resume else None
    parent = open_parent(beginning.init, out, model) if beginning.init and not run else None
    schema, earlier = Schema.load(data), run.settings_to_resume(model) if run else {}
    values = overlay(inherited_settings(parent, model, settings, schema) if parent else earlier, settings)
    if not (schema.splits["valid"].rows or schema.sequences or values.get("max_steps")):
        values = {"epochs": 1} | values  # a second pass over a click log most often overfits, and nothing would tell
    job = Job.resolve(data, schema, Recipe.parse(model, values), workers, hardware)
    check_room(job)
    check_shards(data, job.schema, ["train", "valid"])
    if run:
        run.check_resumable(job)
        if beginning.vectors and not (out / VECTORS_FILE).is_file():
            raise UserError(f"cannot resume {out} with --vectors: it started without; use --init for a new run")
        job, vectors = started_again(run, job, beginning.init), []
    else:
        job = started_from(parent, job) if parent else job
        check_new_run(out, job, beginning.overwrite)
        vectors = planned_vectors(job, beginning.vectors)
    check_frozen(job, vectors, is_new=not run)
    return PlannedRun(out, job, run, beginning.overwrite, vectors)


def planned_runs(
    data: Location,
    choices: Sequence[Choice],
    out: Location,
    settings: dict[str, Any],
    workers: int | None,
    beginning: Beginning,
    hardware: Hardware | None = None,
) -> list[PlannedRun]:
    """One for each model, in `out`/MODEL, to be compared. Resuming starts those that had not been reached.

    Each starts from the run of its own name in the folder `init`.
    """
    models = {str(choice): model_type(choice).settings_type.model_fields.keys() for choice in choices}
    if len({model.casefold() for model in models}) < len(choices):  # as some file systems compare names
        raise UserError("--model names a model twice")
    if out.is_file() or (out / RunFile.file_name).exists():
        raise UserError(f"{out} is a file or a run already, and several models need a folder for their runs")
    started = [model for model in models if (out / model / RunFile.file_name).exists()]
    if beginning.resume and not started:
        raise UserError(f"{out} holds no run of {' or '.join(models)} to resume")
    schema = Schema.load(data)
    if not schema.splits[usual_split(schema)].rows:
        raise UserError(f"{data} has no held-out rows to compare models on: train them one at a time")
    check_shards(data, schema, ["test"])
    plans = []
    for model, choice in zip(models, choices, strict=True):
        try:
            own = _settings_of(model, models, settings)
            init = beginning.init and beginning.init / model
            begins = replace(beginning, resume=beginning.resume and model in started, init=init)
            plans.append(planned_run(data, choice, out / model, own, workers, begins, hardware))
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
