"""Taking hold of a RUN folder for a job. Wherever a job is killed, the next one can sort out what it left."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from rec_dist.core.errors import UserError
from rec_dist.core.findings import Audit
from rec_dist.core.outputs import check_replaceable
from rec_dist.core.progress import Message, Report, silent
from rec_dist.core.stopping import STOP, Stopped, stop_on_sigterm
from rec_dist.core.storage import Location, files_under, move, remove, remove_if_empty
from rec_dist.data.scoring_files import SCORING_FILES, copy_for_scoring
from rec_dist.engine.baselines import BASELINE
from rec_dist.engine.checkpoints import CHECKPOINTS, saved_steps
from rec_dist.engine.checks import refuse_idle
from rec_dist.engine.claims import CLAIMS, Claim, claimed
from rec_dist.engine.job import Job
from rec_dist.engine.logs import LOG_FILES
from rec_dist.engine.pretrained import VECTORS_FILE, Pretrained, write_vectors
from rec_dist.engine.runs import Run, RunFile
from rec_dist.engine.settings import MACHINE_SETTINGS
from rec_dist.own_models.source import ModelSource
from rec_dist.own_models.trust import SOURCE_FILE, store
from rec_dist.transforms.leaves import Forest

_EARLIER = ".earlier"  # the run that --overwrite replaces, until the new one has a checkpoint
_MARKER = RunFile.file_name
_TRAINING_FILES = [*LOG_FILES, f"{CHECKPOINTS}/*/*", ".*.partial-*"]
_OWN_FILES = [
    *(Audit.file_name, Forest.file_name, SOURCE_FILE, VECTORS_FILE, *SCORING_FILES),
    *(f"{folder}{pattern}" for pattern in _TRAINING_FILES for folder in ("", f"{BASELINE}/")),
]


def check_new_run(folder: Location, job: Job, overwrite: bool) -> None:
    """A run that never reached a checkpoint is no loss, and needs no `overwrite`."""
    refuse_idle(job.recipe, job.schema)
    valuable = any(saved_steps(part) for part in (folder, folder / BASELINE, folder / _EARLIER))
    check_replaceable(folder, True, _MARKER, _OWN_FILES, (f"{CLAIMS}/", f"{_EARLIER}/"))
    if valuable and not overwrite:
        raise UserError(f"{folder} exists already: choose another folder, or pass --resume or --overwrite")


def open_to_resume(folder: Location) -> Run:
    """A job that was killed while it moved the earlier run has left neither whole, so that one is put back first."""
    if files_under(folder / _EARLIER) and (folder / _MARKER).is_file() != (folder / _EARLIER / _MARKER).is_file():
        with claimed(folder, silent):
            _settle(folder)
    return Run.open(folder)


@contextmanager
def new_run(
    folder: Location, job: Job, overwrite: bool, report: Report, vectors: Sequence[Pretrained] = ()
) -> Iterator[Job]:
    """Make RUN, and yield the job ready to start. If it fails before its first checkpoint, leave all as it was."""
    check_new_run(folder, job, overwrite)
    existed = folder.exists()
    try:
        with claimed(folder, report) as claim:
            check_new_run(folder, job, overwrite)
            job = replace(job.fitted(report), claim=claim)
            claim.check()
            _settle(folder)
            try:
                _set_aside(folder)
            except BaseException:
                with suppress(OSError):  # the next job will, then
                    _settle(folder)
                raise
            with _settling(claim):
                if vectors:
                    write_vectors(folder / VECTORS_FILE, job, vectors, report)
                _fill(folder, job)
                with _stoppable(folder):
                    yield _with_vectors(job, folder)
    finally:
        if not existed:
            remove_if_empty(folder)


@contextmanager
def resumed_run(run: Run, job: Job, report: Report = silent) -> Iterator[Job]:
    with claimed(run.folder, report) as claim:
        run = Run.open(run.folder)  # another job may have replaced it meanwhile
        run.check_resumable(job)
        before, now = run.file.recipe.values, job.recipe.values
        for name in sorted(name for name in MACHINE_SETTINGS if before[name] != now[name]):
            report(Message(f"setting {name} was {before[name]}, and is now {now[name]}"))
        RunFile.of(job, run.folder, run.file).save(run.folder)
        with _stoppable(run.folder):
            yield replace(_with_vectors(run.with_forest(job), run.folder), claim=claim)
        claim.check()
        _drop_earlier(run.folder)


def _with_vectors(job: Job, folder: Location) -> Job:
    return replace(job, vectors=folder / VECTORS_FILE) if (folder / VECTORS_FILE).is_file() else job


def _fill(folder: Location, job: Job) -> None:
    copy_for_scoring(job.data, folder, job.schema, graph=True)
    if (job.data / Audit.file_name).is_file():
        Audit.load(job.data).save(folder)
    if job.forest:
        job.forest.save(folder)
    if isinstance(job.recipe.choice, ModelSource):
        store(job.recipe.choice, folder)
    RunFile.of(job, folder).save(folder)


@contextmanager
def _stoppable(folder: Location) -> Iterator[None]:
    try:
        with stop_on_sigterm():
            yield
        if STOP.is_set():
            raise Stopped(f"stopped on request, just as {folder} was finished: anything else goes on with --resume")
    finally:
        STOP.clear()


@contextmanager
def _settling(claim: Claim) -> Iterator[None]:
    """A job that was stopped in its baseline has no checkpoint of its own yet, but is to be resumed."""
    folder, paused = claim.run, False
    try:
        yield
    except Stopped:
        paused = True
        raise
    except KeyboardInterrupt:
        paused = bool(saved_steps(folder / BASELINE)) and not files_under(folder / _EARLIER)
        raise
    finally:
        with suppress(OSError):  # the next job will, then
            if claim.holds and (saved_steps(folder) or not paused):
                _keep_one(folder)


def _settle(folder: Location) -> None:
    """Leave one run of the two that a killed job may have left, or none if it had nothing of worth."""
    if (folder / _EARLIER / _MARKER).is_file():
        _keep_one(folder)
    else:
        _put_back(folder)
    if not (folder / _MARKER).is_file():
        _clear(folder)


def _keep_one(folder: Location) -> None:
    """The new run if it has a checkpoint, and otherwise any earlier one."""
    if saved_steps(folder):
        _drop_earlier(folder)
    else:
        _clear(folder)
        _put_back(folder)


# The earlier run's marker is the last to be set aside, the first to be put back, and the last to be dropped. So while
# it lies in `_EARLIER`, what is outside belongs to the new run; otherwise all belongs to the earlier one.


def _set_aside(folder: Location) -> None:
    for entry in _entries(folder):
        move(entry, folder / _EARLIER / entry.name)


def _put_back(folder: Location) -> None:
    for entry in reversed(_entries(folder / _EARLIER)):
        move(entry, folder / entry.name)
    remove(folder / _EARLIER)


def _drop_earlier(folder: Location) -> None:
    for entry in (*_entries(folder / _EARLIER), folder / _EARLIER):
        remove(entry)


def _clear(folder: Location) -> None:
    for entry in reversed(_entries(folder)):
        remove(entry)


def _entries(folder: Location) -> list[Location]:
    """A run's own, with its marker last."""
    entries = (entry for entry in folder.glob("*") if entry.name not in (CLAIMS, _EARLIER))
    return sorted(entries, key=lambda entry: (entry.name == _MARKER, entry.name))
