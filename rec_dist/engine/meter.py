"""The loss and the speed of training."""

import math
import time

import torch
from torch import Tensor

from rec_dist.core.records import Record
from rec_dist.engine.job import Job
from rec_dist.engine.tensor_files import NotFiniteError

_STEPS_PER_LOOK = 20  # reading the loss makes a GPU's host wait, so it is not done every step


class Stint(Record):
    """One job's part of a run. A resumed run has several."""

    first_step: int
    last_step: int
    workers: int
    device: str
    backend: str
    precision: str
    rows: float = 0  # in the steps that were timed
    seconds: float = 0

    @property
    def rows_per_s(self) -> float | None:
        return self.rows / self.seconds if self.seconds else None


class Meter:
    """Leaves out the time spent on validation and checkpoints, and the first step, which loads kernels and data."""

    def __init__(self, job: Job, first_step: int, rows_per_step: float) -> None:
        self.stint = Stint(
            first_step=first_step,
            last_step=first_step,
            workers=job.workers,
            device=job.device,
            backend=job.backend,
            precision=job.precision,
        )
        self._rows_per_step = rows_per_step
        self._losses: list[Tensor] = []
        self.restart()

    def restart(self) -> None:
        self._since = time.perf_counter()

    def count(self, step: int, loss: Tensor, look: bool) -> dict[str, float] | None:
        """Now and then, or if told to `look`: the mean loss and the speed since the last time."""
        self._losses.append(loss)
        stint = self.stint
        if len(self._losses) < _STEPS_PER_LOOK and step != stint.first_step and not look:
            return None
        reading = {"loss": torch.stack(self._losses).mean().item()}
        if not math.isfinite(reading["loss"]):
            raise NotFiniteError
        if step != stint.first_step:
            rows, seconds = len(self._losses) * self._rows_per_step, time.perf_counter() - self._since
            totals = {"last_step": step, "rows": stint.rows + rows, "seconds": stint.seconds + seconds}
            self.stint, reading["rows_per_s"] = stint.model_copy(update=totals), rows / seconds
        self._losses.clear()
        self.restart()
        return reading
