"""Checkpoints under RUN/checkpoints: the latest, to resume from, and the best, to score with."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from rec_dist.core.errors import UserError
from rec_dist.core.records import RecordFile
from rec_dist.embeddings.layout import Layout
from rec_dist.engine.learner import Learner
from rec_dist.engine.meter import Stint
from rec_dist.engine.network import Network
from rec_dist.engine.schedule import Validation
from rec_dist.engine.tensor_files import Optimizers, load_dense, load_tables, save_dense, save_tables

CHECKPOINTS = "checkpoints"


class TrainingState(RecordFile):
    file_name = "state.json"
    folder_kind = "a checkpoint"

    step: int = 0
    best_step: int = 0
    history: tuple[Validation, ...] = ()
    stints: tuple[Stint, ...] = ()
    layout: Layout = Layout()  # of the latest stint
    dense_parameters: int = 0

    @property
    def parameters(self) -> int:
        return self.dense_parameters + self.layout.parameters

    @property
    def rows_per_s(self) -> float | None:
        seconds = sum(stint.seconds for stint in self.stints)
        return sum(stint.rows for stint in self.stints) / seconds if seconds else None


def latest_state(run: Path) -> TrainingState | None:
    latest = max((run / CHECKPOINTS).glob("step-*"), default=None)
    return TrainingState.load(latest) if latest else None


def save_checkpoint(run: Path, learner: Learner, state: TrainingState) -> None:
    """All ranks write to one hidden folder. A rename makes it a checkpoint, and only then are older ones removed."""
    network, ranks = learner.network, learner.network.ranks
    staging = run / CHECKPOINTS / ".partial"
    if ranks.is_first:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        save_dense(staging, network, learner.optimizers)
        state.save(staging)
    ranks.barrier()
    save_tables(staging, network.embeddings, ranks)
    ranks.barrier()
    if ranks.is_first:
        staging.rename(_folder(run, state.step))
        for old in set(staging.parent.glob("step-*")) - {_folder(run, state.step), _folder(run, state.best_step)}:
            shutil.rmtree(old)


def load_checkpoint(run: Path, step: int, network: Network, optimizers: Optimizers | None = None) -> None:
    with _readable(run, step) as folder:
        load_dense(folder, network, optimizers)
        load_tables(folder, network.embeddings)


def load_table_values(run: Path, step: int, network: Network) -> None:
    with _readable(run, step) as folder:
        load_tables(folder, network.embeddings, with_states=False)


@contextmanager
def _readable(run: Path, step: int) -> Iterator[Path]:
    try:
        yield _folder(run, step)
    except (SafetensorError, OSError, ValueError) as error:
        raise UserError(f"{_folder(run, step)}: the checkpoint is damaged ({error})") from None


def _folder(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step:010}"
