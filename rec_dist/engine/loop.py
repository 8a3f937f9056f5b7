"""The one training loop. Every rank runs it, whichever launcher started them."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.engine.baselines import BASELINE, baseline_of, beside, starts_from_baseline
from rec_dist.engine.checkpoints import TrainingState, latest_state, load_checkpoint, load_table_values, save_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.logs import Log, no_log, open_log
from rec_dist.engine.meter import Meter
from rec_dist.engine.network import Network
from rec_dist.engine.schedule import Schedule, Validation
from rec_dist.engine.tensor_files import NotFiniteError
from rec_dist.metrics import Metrics, validation_metrics
from rec_dist.metrics.figures import Origin


@dataclass(frozen=True)
class TrainResult:
    steps: int
    best_step: int
    stopped_early: bool
    rows_per_s: float | None  # over this job's training steps after the first, if it took any
    validation: Metrics | None  # of the best checkpoint
    split_name: str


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
    last_step = min(settings.epochs * learner.reader.steps_per_epoch, settings.max_steps or 2**62)
    rows_per_s = None
    if schedule.exhausted or state.step >= last_step:
        limit = "patience" if schedule.exhausted else "max_steps" if last_step == settings.max_steps else "epochs"
        report(Message(f"nothing left to train: to go on, raise {limit} (now {getattr(settings, limit)}) with --set"))
    else:
        with open_log(run, state.step, report) if ranks.is_first else nullcontext(no_log) as log:
            state = _take_steps(learner, schedule, state, last_step, run, log, report)
        rows_per_s = state.stints[-1].rows_per_s
    best = beside(schedule.best.metrics, baseline.validation if baseline else None) if schedule.best else None
    return TrainResult(state.step, state.best_step, schedule.exhausted, rows_per_s, best, job.schema.split_name)


def _take_steps(
    learner: Learner, schedule: Schedule, state: TrainingState, last_step: int, run: Path, log: Log, report: Report
) -> TrainingState:
    """Train until `last_step` or until patience runs out, and return the last checkpoint's state."""
    network, per_epoch = learner.network, learner.reader.steps_per_epoch
    frequency = Fraction(str(schedule.settings.validations_per_epoch))
    meter, earlier_stints = Meter(network.job, state.step + 1, learner.reader.rows / per_epoch), state.stints
    layout = network.embeddings.layout(network.ranks)
    learner.scale_learning_rates(schedule.rate_factor)
    step = state.step
    try:
        for step, loss in enumerate(learner.steps(state.step, last_step), state.step + 1):
            scheduled = step * frequency % per_epoch < frequency
            pausing, epoch = scheduled or step == last_step, step / per_epoch
            if reading := meter.count(step, loss, look=pausing):
                log("train", {"step": step, "epoch": epoch, **reading, "rate_factor": schedule.rate_factor})
                speed = f", {rate:,.0f} rows/s" if (rate := meter.stint.rows_per_s) else ""
                report(Progress("training", step, last_step, f"epoch {epoch:.2f}, loss {reading['loss']:.4f}{speed}"))
            if not pausing:
                continue
            if network.job.schema.splits["valid"].rows:
                metrics = _validate(network)
                schedule.history.append(Validation(step=step, metrics=metrics, scheduled=scheduled))
                log("valid", {"step": step, "epoch": epoch, **metrics.as_dict()})  # first, so no checkpoint lacks it
                report(Message(f"epoch {epoch:.2f}: validation {metrics}"))
            next_state = TrainingState(
                step=step,
                best_step=schedule.best.step if schedule.best else step,
                history=tuple(schedule.history),
                stints=(*earlier_stints, meter.stint),
                layout=layout,
                dense_parameters=sum(parameter.numel() for parameter in network.task.parameters()),
            )
            save_checkpoint(run, learner, next_state)
            state = next_state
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
    return state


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


def _validate(network: Network) -> Metrics:
    metrics = validation_metrics(network.outcomes(network.held_out("valid")), network.ranks)
    if not math.isfinite(metrics.cost("logloss")):
        raise NotFiniteError
    return replace(metrics, origin=Origin.of(network.job.schema, "valid"))
