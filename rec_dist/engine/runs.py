"""The RUN folder: opening it, and checking that a resumed job is the same job."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.findings import Audit
from rec_dist.core.records import RecordFile
from rec_dist.core.schema import LABEL, WEIGHT, Schema
from rec_dist.core.storage import Location, locate
from rec_dist.data.shards import row_groups
from rec_dist.engine.checkpoints import TrainingState, latest_state
from rec_dist.engine.differences import data_difference
from rec_dist.engine.job import Job
from rec_dist.engine.lineage import Parent, Period
from rec_dist.engine.settings import RESUMABLE_SETTINGS, Recipe
from rec_dist.own_models.choosing import Choice
from rec_dist.own_models.source import ModelSource
from rec_dist.own_models.trust import SOURCE_FILE, trusted_source
from rec_dist.transforms.leaves import Forest


class RunFile(RecordFile):
    file_name = "run.json"
    folder_kind = "a run"

    recipe: Recipe
    data: str
    data_from_run: str | None  # finds the data when both folders have moved together
    click_rate: float  # of the training rows, by weight
    periods: tuple[Period, ...]  # also those of any run that it started from
    parent: Parent | None = None

    @classmethod
    def of(cls, job: Job, run: Location, earlier: Self | None = None) -> Self:
        parent, inherited = (job.start.parent, job.start.periods) if job.start else (None, ())
        return cls(
            recipe=job.recipe,
            data=str(job.data),
            data_from_run=os.path.relpath(str(job.data), str(run)) if type(job.data) is type(run) else None,
            click_rate=earlier.click_rate if earlier else _click_rate(job),
            periods=earlier.periods if earlier else tuple(dict.fromkeys([*inherited, *_periods(job)])),
            parent=earlier.parent if earlier else parent,
        )


@dataclass(frozen=True)
class Run:
    folder: Location
    file: RunFile
    schema: Schema

    @classmethod
    def open(cls, folder: Location) -> Self:
        file = RunFile.load(folder)
        if sha256 := file.recipe.source_sha256:
            source = trusted_source(folder, file.recipe.model, sha256)
            file = file.model_copy(update={"recipe": file.recipe.with_source(source)})
        return cls(folder.resolve(), file, Schema.load(folder))

    @property
    def state(self) -> TrainingState:
        state = latest_state(self.folder)
        if state is None:
            raise UserError(f"{self.folder} has no checkpoint yet: go on with `rec-dist train --resume`")
        return state

    @property
    def audit(self) -> Audit | None:
        """That of its data, when training began."""
        return Audit.load(self.folder) if (self.folder / Audit.file_name).is_file() else None

    def with_forest(self, job: Job) -> Job:
        return replace(job, forest=Forest.load(self.folder)) if job.needs_forest else job

    def find_data(self, named: Location | None) -> Location:
        """The very data that the run trained on. Any other split of those rows would hold its training rows out."""
        if named:
            if (schema := Schema.load(named)) != self.schema:
                raise UserError(
                    f"{named} is not the data that {self.folder} trained on: pass a raw file instead "
                    f"({data_difference(schema, self.schema)})"
                )
            return named
        beside = [(self.folder / self.file.data_from_run).resolve()] if self.file.data_from_run else []
        beside = [place for place in beside if place.parts[:1] == self.folder.parts[:1]]  # never another's bucket
        for folder in (*beside, locate(self.file.data)):
            if (folder / Schema.file_name).is_file() and Schema.load(folder) == self.schema:
                return folder
        raise UserError(f"the data that {self.folder} trained on is no longer at {self.file.data}: name it with --data")

    def settings_to_resume(self, model: Choice) -> dict[str, Any]:
        self._check_same_model(model)
        return self.file.recipe.portable_values

    def _check_same_model(self, model: Choice) -> None:
        recipe = self.file.recipe
        if str(model) != recipe.model:
            raise UserError(f"cannot resume {self.folder} as {model}: it is a run of {recipe.model}")
        if (model.sha256 if isinstance(model, ModelSource) else None) != recipe.source_sha256:
            given = model.origin if isinstance(model, ModelSource) else model
            raise UserError(
                f"cannot resume {self.folder}: {given} is not the code that it trained with. "
                f"To go on with that, pass --model {self.folder / SOURCE_FILE}:{model}"
            )

    def check_resumable(self, job: Job) -> None:
        self._check_same_model(job.recipe.choice)
        if job.schema != self.schema:
            difference = data_difference(job.schema, self.schema)
            raise UserError(f"cannot resume {self.folder}: {job.data} is not the data that it trained on: {difference}")
        before, now = self.file.recipe.values, job.recipe.values
        for name in sorted(before.keys() - RESUMABLE_SETTINGS):
            if before[name] != now[name]:
                raise UserError(f"cannot resume with setting {name}={now[name]}: the run has {name}={before[name]}")


def _click_rate(job: Job) -> float:
    schema, train = job.schema, job.schema.splits["train"]
    if not schema.weighted:
        return train.clicks / train.rows
    parts = (group.read(schema, [LABEL, WEIGHT]) for group in row_groups(job.data, schema, "train"))
    others, clicks = sum((np.bincount(part[LABEL], part[WEIGHT], 2) for part in parts), np.zeros(2))
    return float(clicks / (clicks + others))


def _periods(job: Job) -> tuple[Period, ...]:
    """Validation rows count, as they pick the checkpoint. Numbers of rows or files mean nothing elsewhere."""
    source, splits = job.schema.source, {name: job.schema.splits[name] for name in ("train", "valid")}
    numeric, data = source.numeric_time, str(job.data)
    return tuple(
        Period(first=times[0], last=times[1], numeric=numeric, split=name, data=data, identity=split.identity)
        for name, split in splits.items()
        if (times := split.period) and not source.order
    )
