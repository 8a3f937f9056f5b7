"""Checkpoints under RUN/checkpoints. Each rank writes its own files; state.json comes last, and commits them."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import write_whole
from rec_dist.core.progress import Message, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.records import RecordFile
from rec_dist.core.storage import Location, remove_folder
from rec_dist.embeddings.layout import Layout
from rec_dist.engine.learner import Learner
from rec_dist.engine.lineage import Parent
from rec_dist.engine.meter import Stint
from rec_dist.engine.network import Network
from rec_dist.engine.schedule import Validation
from rec_dist.engine.tensor_files import (
    Contents,
    DamageError,
    Files,
    NotFiniteError,
    Optimizers,
    StoredFile,
    load_dense,
    load_tables,
    verified,
    write_contents,
)
from rec_dist.engine.together import on_first, together

CHECKPOINTS = "checkpoints"
_FOLDERS = "step-" + "[0-9]" * 10


class TrainingState(RecordFile):
    file_name = "state.json"
    folder_kind = "a checkpoint"

    step: int = 0
    best_step: int = 0
    history: tuple[Validation, ...] = ()
    stints: tuple[Stint, ...] = ()
    layout: Layout = Layout()  # of the latest stint
    dense_parameters: int = 0
    inherited_steps: int = 0  # of the runs that it started from, which count for the tables' Adam

    @property
    def parameters(self) -> int:
        return self.dense_parameters + self.layout.parameters

    @property
    def rows_per_s(self) -> float | None:
        seconds = sum(stint.seconds for stint in self.stints)
        return sum(stint.rows for stint in self.stints) / seconds if seconds else None


class Index(RecordFile):
    file_name = "index.json"
    folder_kind = "a checkpoint"

    files: dict[str, StoredFile]


def saved_steps(run: Location) -> list[int]:
    """Those of the committed checkpoints, latest first."""
    markers = (run / CHECKPOINTS).glob(f"{_FOLDERS}/{TrainingState.file_name}")
    return sorted((int(marker.parent.name.removeprefix("step-")) for marker in markers), reverse=True)


def latest_state(run: Location) -> TrainingState | None:
    for step in saved_steps(run)[:1]:
        with _readable(run, step) as (folder, files):
            return _state(folder, files)
    return None


def load_checkpoint(run: Location, step: int, network: Network, optimizers: Optimizers | None = None) -> None:
    with _readable(run, step) as (folder, files):
        _load(folder, files, network, optimizers)


def load_table_values(run: Location, step: int, network: Network) -> None:
    with _readable(run, step) as (folder, files):
        load_tables(folder, files, network.embeddings, with_states=False)


def index_checksum(run: Location, step: int) -> int:
    """It tells a checkpoint from any other."""
    with _readable(run, step) as (folder, _):
        return zlib.crc32((folder / Index.file_name).read_bytes())


@contextmanager
def parent_checkpoint(run: Location, parent: Parent) -> Iterator[tuple[Location, Files, TrainingState]]:
    if parent.step not in saved_steps(run) or index_checksum(run, parent.step) != parent.checksum:
        raise UserError(f"--init {run}: its checkpoint of step {parent.step:,} is gone, or out of a worker's reach")
    with _readable(run, parent.step) as (folder, files):
        yield folder, files, _state(folder, files)


def restore(run: Location, learner: Learner, report: Report) -> TrainingState | None:
    """Load the latest checkpoint that every rank finds sound, if the run has any."""
    ranks, damage, state = learner.network.ranks, None, None

    def load() -> None:
        nonlocal state
        with _opened(run, step) as (folder, files):
            state = _state(folder, files)
            _load(folder, files, learner.network, learner.optimizers)

    for step in on_first(ranks, lambda: saved_steps(run)):
        if damage:
            report(Message(f"warning: {damage}; falling back on that of step {step:,}"))
        try:
            together(ranks, load)
        except DamageError as error:
            damage = error
        else:
            return state
    if damage:
        raise UserError(f"{damage}, and no other is sound: start anew with --overwrite")
    return None


def save_checkpoint(
    run: Location, contents: Contents, state: TrainingState, ranks: Ranks, check_claim: Callable[[], None]
) -> None:
    folder = _folder(run, state.step)

    def write() -> dict[str, object]:
        return {name: stored.model_dump() for name, stored in write_contents(folder, contents).items()}

    def commit() -> None:
        text = state.model_dump_json(indent=1).encode()
        files = {name: stored for own in written for name, stored in own.items()}
        check_claim()
        Index(files=files | {state.file_name: StoredFile(bytes=len(text), crc32=zlib.crc32(text))}).save(folder)
        write_whole(folder / state.file_name, text)

    on_first(ranks, check_claim)
    try:
        written = together(ranks, write)
        on_first(ranks, commit)
    except (OSError, NotFiniteError):
        if ranks.is_first:
            with suppress(OSError):  # the next job will, then
                check_claim()
                _remove(folder)
        raise


def prune(run: Location, last_step: int, keep: int, check_claim: Callable[[], None]) -> None:
    """Keep the latest checkpoints up to `last_step`, and the one that each of them knows as the best."""
    check_claim()
    kept = {_folder(run, last_step)}
    for step in [step for step in saved_steps(run) if step <= last_step][:keep]:
        with suppress(DamageError), _opened(run, step) as (folder, files):
            kept |= {folder, _folder(run, _state(folder, files).best_step)}
    for found in (run / CHECKPOINTS).glob(_FOLDERS):
        if found not in kept:
            _remove(found)


def _remove(folder: Location) -> None:
    (folder / TrainingState.file_name).unlink(missing_ok=True)
    remove_folder(folder)


def _load(folder: Location, files: Files, network: Network, optimizers: Optimizers | None) -> None:
    load_dense(folder, files, network, optimizers)
    load_tables(folder, files, network.embeddings, with_states=optimizers is not None)


def _state(folder: Location, files: Files) -> TrainingState:
    return TrainingState.model_validate_json(verified(folder, files, TrainingState.file_name))


@contextmanager
def _opened(run: Location, step: int) -> Iterator[tuple[Location, Files]]:
    """A store that is out of reach is no damage, and its errors pass."""
    folder = _folder(run, step)
    try:
        yield folder, Index.load(folder).files
    except (UserError, ValueError, FileNotFoundError) as error:
        raise DamageError(f"{folder}: the checkpoint is damaged ({error})") from None


@contextmanager
def _readable(run: Location, step: int) -> Iterator[tuple[Location, Files]]:
    try:
        with _opened(run, step) as opened:
            yield opened
    except DamageError as error:
        raise UserError(str(error)) from None


def _folder(run: Location, step: int) -> Location:
    return run / CHECKPOINTS / f"step-{step:010}"
