"""The one training loop. Every rank runs it, whichever launcher started them."""

import json
import math
import time
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.engine.baselines import BASELINE, baseline_of, beside, starts_from_baseline
from rec_dist.engine.checkpoints import TrainingState, latest_state, load_checkpoint, load_table_values, save_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.runs import METRICS
from rec_dist.engine.schedule import Schedule, Validation
from rec_dist.engine.tensor_files import NotFiniteError
from rec_dist.metrics import Metrics

_STEPS_PER_LOOK = 20  # reading the loss makes a GPU's host wait, so it is not done every step


@dataclass(frozen=True)
class TrainResult:
    steps: int
    best_step: int
    stopped_early: bool
    rows_per_s: float | None  # over this job's training steps, if it took any
    validation: Metrics | None  # of the best checkpoint


def train(job: Job, run: Path, ranks: Ranks, report: Report) -> TrainResult:
    settings, state = job.recipe.train, latest_state(run) or TrainingState()
    baseline = _trained_baseline(job, run, ranks, report)
    learner = Learner(job, ranks)
    if state.step:
        load_checkpoint(run, state.step, learner.network, learner.optimizers)
        report(Message(f"resuming after step {state.step:,}"))
    else:
        learner.network.embeddings.initialise(settings.seed)
        if baseline and starts_from_baseline(job):
            load_table_values(run / BASELINE, baseline.best_step, learner.network)
    schedule = Schedule(settings, list(state.history))
    learner.scale_learning_rates(schedule.rate_factor)

    per_epoch, frequency = learner.reader.steps_per_epoch, Fraction(str(settings.validations_per_epoch))
    last_step = min(settings.epochs * per_epoch, settings.max_steps or 2**62)
    meter = _Meter(learner.reader.rows / per_epoch, per_epoch, last_step, report)
    if schedule.exhausted or state.step >= last_step:
        limit = "patience" if schedule.exhausted else "max_steps" if last_step == settings.max_steps else "epochs"
        report(Message(f"nothing left to train: to go on, raise {limit} (now {getattr(settings, limit)}) with --set"))
        last_step = state.step
    step = state.step
    try:
        for step, loss in enumerate(learner.steps(state.step, last_step), state.step + 1):
            scheduled = step * frequency % per_epoch < frequency
            pausing = scheduled or step == last_step
            meter.count(step, loss, look=pausing)
            if not pausing:
                continue
            if job.schema.splits["valid"].rows:
                schedule.history.append(_validate(learner, step, scheduled))
                report(Message(f"epoch {step / per_epoch:.2f}: validation {schedule.history[-1].metrics}"))
            best_step = schedule.best.step if schedule.best else step
            next_state = TrainingState(step=step, best_step=best_step, history=tuple(schedule.history))
            save_checkpoint(run, learner, next_state)
            state = next_state
            if ranks.is_first:
                _write_metrics(run, state.history, per_epoch)
            if schedule.exhausted:
                break
            learner.scale_learning_rates(schedule.rate_factor)
            meter.restart()
    except NotFiniteError:
        kept = f"the checkpoint of step {state.step:,} is kept" if state.step else "no checkpoint had been written"
        raise UserError(
            f"the loss or the weights turned NaN or infinite by step {step:,}; {kept}. "
            "Start a new run with a lower learning_rate or table_learning_rate"
        ) from None
    best = beside(schedule.best.metrics, baseline.validation if baseline else None) if schedule.best else None
    return TrainResult(state.step, state.best_step, schedule.exhausted, meter.rows_per_s, best)


def _trained_baseline(job: Job, run: Path, ranks: Ranks, report: Report) -> TrainResult | None:
    if not (baseline := baseline_of(job)):
        return None

    def progress_only(event: Progress | Message) -> None:
        if isinstance(event, Progress):
            report(replace(event, stage=f"training {baseline.recipe.model}"))

    result = train(baseline, run / BASELINE, ranks, progress_only)
    ranks.barrier()  # until its last checkpoint is in place
    if result.validation:
        report(Message(f"{baseline.recipe.model}, the baseline: validation {result.validation}"))
    return result


def _validate(learner: Learner, step: int, scheduled: bool) -> Validation:
    metrics = learner.network.evaluate(learner.network.held_out("valid"))
    if not math.isfinite(metrics.cost("logloss")):
        raise NotFiniteError
    return Validation(step=step, metrics=metrics, scheduled=scheduled)


def _write_metrics(run: Path, history: tuple[Validation, ...], per_epoch: int) -> None:
    lines = [{"step": entry.step, "epoch": entry.step / per_epoch, **entry.metrics.as_dict()} for entry in history]
    (run / METRICS).write_text("".join(json.dumps(line) + "\n" for line in lines))


class _Meter:
    """Watches the loss and the speed, leaving out the time spent on validation and checkpoints."""

    def __init__(self, rows_per_step: float, per_epoch: int, last_step: int, report: Report) -> None:
        self._rows_per_step, self._per_epoch, self._last_step = rows_per_step, per_epoch, last_step
        self._report = report
        self._losses: list[Tensor] = []
        self._steps, self._seconds = 0, 0.0
        self.restart()

    @property
    def rows_per_s(self) -> float | None:
        return self._steps * self._rows_per_step / self._seconds if self._steps else None

    def restart(self) -> None:
        self._since = time.perf_counter()

    def count(self, step: int, loss: Tensor, look: bool) -> None:
        self._losses.append(loss)
        if len(self._losses) < _STEPS_PER_LOOK and not look:
            return
        mean = torch.stack(self._losses).mean().item()
        if not math.isfinite(mean):
            raise NotFiniteError
        self._steps += len(self._losses)
        self._seconds += time.perf_counter() - self._since
        self._losses.clear()
        self.restart()
        detail = f"epoch {step / self._per_epoch:.2f}, loss {mean:.4f}, {self.rows_per_s:,.0f} rows/s"
        self._report(Progress("training", step, self._last_step, detail))
