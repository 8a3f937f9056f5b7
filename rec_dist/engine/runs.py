"""The RUN folder: making it, opening it, and checking that a resumed job is the same job."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.findings import Audit
from rec_dist.core.outputs import check_replaceable, hidden_sibling
from rec_dist.core.progress import Report
from rec_dist.core.records import Record, RecordFile
from rec_dist.core.schema import LABEL, WEIGHT, Schema
from rec_dist.data.histories import ITEMS_FILE
from rec_dist.data.shards import row_groups
from rec_dist.data.vocabularies import VOCABULARY_FILES, copy_vocabularies
from rec_dist.engine.baselines import BASELINE
from rec_dist.engine.checkpoints import CHECKPOINTS, TrainingState, latest_state
from rec_dist.engine.checks import refuse_idle
from rec_dist.engine.job import Job
from rec_dist.engine.logs import LOG_FILES
from rec_dist.engine.settings import RESUMABLE_SETTINGS, Recipe
from rec_dist.transforms.leaves import Forest


class Period(Record):
    """A stretch of time whose rows have shaped the model."""

    first: float  # microseconds since 1970 or, if `numeric`, plain numbers
    last: float
    numeric: bool
    split: str
    data: Path


class RunFile(RecordFile):
    file_name = "run.json"
    folder_kind = "a run"

    recipe: Recipe
    data: Path
    data_from_run: Path  # finds the data when both folders have moved together
    click_rate: float  # of the training rows, by weight
    periods: tuple[Period, ...]  # also those of any run that it started from

    @classmethod
    def of(cls, job: Job, run: Path, earlier: Self | None = None) -> Self:
        return cls(
            recipe=job.recipe,
            data=job.data,
            data_from_run=Path(os.path.relpath(job.data, run)),
            click_rate=earlier.click_rate if earlier else _click_rate(job),
            periods=earlier.periods if earlier else _periods(job),
        )


@dataclass(frozen=True)
class Run:
    folder: Path
    file: RunFile
    schema: Schema

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.resolve(), RunFile.load(folder), Schema.load(folder))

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

    def find_data(self, named: Path | None) -> Path:
        """The very data that the run trained on. Any other split of those rows would hold its training rows out."""
        if named:
            if Schema.load(named) != self.schema:
                raise UserError(f"{named} is not the data that {self.folder} trained on: pass a raw file instead")
            return named
        for folder in (self.file.data, self.folder / self.file.data_from_run):
            if (folder / Schema.file_name).is_file() and Schema.load(folder) == self.schema:
                return folder
        raise UserError(f"the data that {self.folder} trained on is no longer at {self.file.data}: name it with --data")

    def settings_to_resume(self, model: str) -> dict[str, Any]:
        if model != self.file.recipe.model:
            raise UserError(f"cannot resume {self.folder} as {model}: it is a run of {self.file.recipe.model}")
        return self.file.recipe.portable_values

    def check_resumable(self, job: Job) -> None:
        if job.schema != self.schema:
            raise UserError(f"cannot resume {self.folder}: {job.data} is not the data that it trained on")
        before, now = self.file.recipe.values, job.recipe.values
        for name in sorted(before.keys() - RESUMABLE_SETTINGS):
            if before[name] != now[name]:
                raise UserError(f"cannot resume with setting {name}={now[name]}: the run has {name}={before[name]}")


def check_new_run(folder: Path, job: Job, overwrite: bool) -> None:
    refuse_idle(job.recipe, job.schema)
    copies = [Schema.file_name, Audit.file_name, ITEMS_FILE, VOCABULARY_FILES]
    own_files = [
        *copies,
        *LOG_FILES,
        Forest.file_name,
        f"{CHECKPOINTS}/*/*",
        *(BASELINE + "/*" * depth for depth in (1, 2, 3)),
    ]
    check_replaceable(folder, overwrite, RunFile.file_name, own_files)


@contextmanager
def new_run(folder: Path, job: Job, overwrite: bool, report: Report) -> Iterator[Job]:
    """Make RUN, and yield the job ready to start. If it fails before its first checkpoint, leave all as it was."""
    check_new_run(folder, job, overwrite)
    job = job.fitted(report)
    earlier = hidden_sibling(folder, "old")
    with ExitStack() as stack:
        if folder.exists():
            stack.enter_context(_claimed(folder))
            folder.rename(earlier)
        folder.mkdir()
        stack.enter_context(_claimed(folder))
        stack.callback(_keep_one, folder, earlier)
        RunFile.of(job, folder).save(folder)
        job.schema.save(folder)
        copy_vocabularies(job.data, folder, job.schema.fields)
        if job.schema.sequences:
            shutil.copyfile(job.data / ITEMS_FILE, folder / ITEMS_FILE)
        if (job.data / Audit.file_name).is_file():
            Audit.load(job.data).save(folder)
        if job.forest:
            job.forest.save(folder)
        yield job


@contextmanager
def resumed_run(run: Run, job: Job) -> Iterator[Job]:
    run.check_resumable(job)
    with _claimed(run.folder):
        RunFile.of(job, run.folder, run.file).save(run.folder)
        yield run.with_forest(job)


def _click_rate(job: Job) -> float:
    schema, train = job.schema, job.schema.splits["train"]
    if not schema.weighted:
        return train.clicks / train.rows
    parts = (group.read(schema, [LABEL, WEIGHT]) for group in row_groups(job.data, schema, "train"))
    others, clicks = sum((np.bincount(part[LABEL], part[WEIGHT], 2) for part in parts), np.zeros(2))
    return float(clicks / (clicks + others))


def _periods(job: Job) -> tuple[Period, ...]:
    """Validation rows count, as they pick the checkpoint. Numbers of rows or files mean nothing elsewhere."""
    source, periods = job.schema.source, {split: job.schema.splits[split].period for split in ("train", "valid")}
    return tuple(
        Period(first=period[0], last=period[1], numeric=source.numeric_time, split=split, data=job.data)
        for split, period in periods.items()
        if period and not source.order
    )


def _keep_one(folder: Path, earlier: Path) -> None:
    if latest_state(folder):
        shutil.rmtree(earlier, ignore_errors=True)
        return
    shutil.rmtree(folder)
    if earlier.exists():
        earlier.rename(folder)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Keep other jobs on this machine out of `folder`. The claim ends with the process, however that ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another job is training into {folder}") from None
        except OSError:
            pass  # some network file systems cannot lock a folder
        yield
    finally:
        os.close(descriptor)
