"""When to save. Clocks and signals differ between ranks, so they compare notes now and then, and all act alike."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from rec_dist.core.stopping import STOP
from rec_dist.core.storage import Location
from rec_dist.engine.checkpoints import TrainingState, prune, save_checkpoint
from rec_dist.engine.learner import Learner
from rec_dist.engine.tensor_files import Contents, own_contents
from rec_dist.engine.together import on_first

_DEFAULT_SECONDS = 600
_TRAINING_PER_SAVING = 60  # unless settings or a new best model demand more
_HELD_BYTES = 256 << 20  # of one rank
_POLL_SECONDS, _MOST_STEPS_PER_POLL = 0.5, 50


class Keeper:
    """Keeps a job's checkpoints. A small best model waits in memory, as a better one often spares its saving."""

    def __init__(
        self, run: Location, learner: Learner, step: int, doubt: threading.Event, before_saving: Callable[[], None]
    ) -> None:
        """`doubt` is set if the claim seems lost, which saving will then find out."""
        self.saved_step = step
        self.stopping = False
        self.seconds = 0.0  # spent on checkpoints
        self._run, self._learner, self._doubt, self._before_saving = run, learner, doubt, before_saving
        self._ranks, self._job = learner.network.ranks, learner.network.job
        self._settings = self._job.recipe.train
        self._held: tuple[Contents, TrainingState] | None = None
        self._saved_at = self._polled_at = time.monotonic()
        self._polled_step, self._next_poll = step, step + 1
        self._worthwhile_after = 0.0

    def is_due(self, step: int) -> bool:
        """Call it after every step. Only a few of the calls make a GPU's host wait."""
        every = self._settings.checkpoint_steps
        return (step >= self._next_poll and self._poll(step)) or bool(every and step % every == 0)

    def save(self, state: TrainingState) -> None:
        before = self.seconds
        if self._held and self._held[1].step != state.best_step:
            self._held = None
        self.save_held()
        with self._timed():
            self._write(self._contents(), state)
        self._saved_at, self._worthwhile_after = time.monotonic(), _TRAINING_PER_SAVING * (self.seconds - before)

    def offer(self, state: TrainingState) -> None:
        """After a validation: save if that takes a small share of the time, and see that a best model is not lost."""
        is_best = state.best_step == state.step
        too_large = max(state.layout.worker_bytes, default=0) + 12 * state.dense_parameters > _HELD_BYTES
        if (is_best and too_large) or self._ranks.gather(self._unsaved_seconds >= self._worthwhile_after)[0]:
            self.save(state)
        elif is_best:
            with self._timed():
                self._held = None  # before another is made
                copies = {
                    file: {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
                    for file, tensors in self._contents().items()
                }
                self._held = copies, state

    def save_held(self) -> None:
        held, self._held = self._held, None
        if held:
            with self._timed():
                self._write(*held)

    @property
    def _unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def _poll(self, step: int) -> bool:
        minutes, now = self._settings.checkpoint_minutes, time.monotonic()
        overdue = self._unsaved_seconds >= (60 * minutes if minutes else max(_DEFAULT_SECONDS, self._worthwhile_after))
        doubted = self._doubt.is_set()
        own = [STOP.is_set(), overdue or doubted, (now - self._polled_at) / (step - self._polled_step)]
        stopping, due, step_seconds = self._ranks.sum_array(np.array(own, np.float64)) / self._ranks.size
        if doubted:
            self._doubt.clear()
        self.stopping, self._polled_at, self._polled_step = bool(stopping), now, step
        self._next_poll = step + int(min(_MOST_STEPS_PER_POLL, 1 + _POLL_SECONDS / (step_seconds + 1e-9)))
        return bool(stopping or due)

    def _contents(self) -> Contents:
        return own_contents(self._learner.network, self._learner.optimizers)

    def _write(self, contents: Contents, state: TrainingState) -> None:
        on_first(self._ranks, self._before_saving)
        save_checkpoint(self._run, contents, state, self._ranks, self._job.check_claim)
        self.saved_step = state.step
        on_first(
            self._ranks, lambda: prune(self._run, state.step, self._settings.keep_checkpoints, self._job.check_claim)
        )

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds += time.monotonic() - start
