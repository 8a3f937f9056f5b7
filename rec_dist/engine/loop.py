"""The one training loop. Every rank runs it, whichever launcher started them."""

import gc
import math
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.stopping import STOP, Stopped
from rec_dist.core.storage import Location
from rec_dist.engine.baselines import BASELINE, baseline_of, beside, starts_from_baseline
from rec_dist.engine.checkpoints import TrainingState, load_table_values, prune, restore
from rec_dist.engine.job import Job
from rec_dist.engine.keeper import Keeper
from rec_dist.engine.learner import Learner
from rec_dist.engine.logs import Log, RunLogs, no_log
from rec_dist.engine.meter import Meter
from rec_dist.engine.network import Network
from rec_dist.engine.schedule import Schedule, Validation
from rec_dist.engine.starting import initialise
from rec_dist.engine.tensor_files import NotFiniteError
from rec_dist.engine.together import on_first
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
    checkpoint_share: float | None = None  # of the time from this job's first step to its end


def train(job: Job, run: Location, ranks: Ranks, report: Report) -> TrainResult:
    """Go on from the run's latest sound checkpoint, or start."""
    settings, baseline = job.recipe.train, _trained_baseline(job, run, ranks, report)
    learner = Learner(job, ranks)
    if state := restore(run, learner, report):
        report(Message(f"resuming after step {state.step:,}"))
    else:
        state = initialise(learner)
        if baseline and starts_from_baseline(job):
            load_table_values(run / BASELINE, baseline.best_step, learner.network)
    learner.inherited_steps = state.inherited_steps
    on_first(ranks, partial(prune, run, state.step, settings.keep_checkpoints, job.check_claim))
    schedule = Schedule(settings, list(state.history))
    last_step = min(settings.epochs * learner.reader.steps_per_epoch, settings.max_steps or 2**62)
    rows_per_s = share = None
    if schedule.exhausted or state.step >= last_step:
        limit = "patience" if schedule.exhausted else "max_steps" if last_step == settings.max_steps else "epochs"
        report(Message(f"nothing left to train: to go on, raise {limit} (now {getattr(settings, limit)}) with --set"))
    else:
        state, share = _stint(learner, schedule, state, last_step, run, report)
        rows_per_s = state.stints[-1].rows_per_s
    best = beside(schedule.best.metrics, baseline.validation if baseline else None) if schedule.best else None
    return TrainResult(state.step, state.best_step, schedule.exhausted, rows_per_s, best, job.schema.split_name, share)


def _stint(
    learner: Learner, schedule: Schedule, state: TrainingState, last_step: int, run: Location, report: Report
) -> tuple[TrainingState, float]:
    """The last checkpoint's state, and the share of the time that checkpoints took."""
    job, ranks = learner.network.job, learner.network.ranks
    logs = RunLogs(run, job.check_claim)
    with ExitStack() as stack:
        doubt = stack.enter_context(job.claim.watched()) if job.claim and ranks.is_first else threading.Event()
        keeper, start = Keeper(run, learner, state.step, doubt, logs.publish), time.monotonic()
        try:
            log = stack.enter_context(logs.opened(state.step, report)) if ranks.is_first else no_log
            state = _take_steps(learner, schedule, state, last_step, keeper, log, report)
        except NotFiniteError as error:
            with suppress(NotFiniteError):
                keeper.save_held()
            raise UserError(
                f"the loss or the weights turned NaN or infinite by step {error.args[0]:,}; {_kept(keeper)}. "
                "Start a new run with a lower learning_rate or table_learning_rate"
            ) from None
        except OSError as error:
            again = "go on with --resume" if keeper.saved_step else "start again"
            raise UserError(f"{run}: training has stopped ({error}); {_kept(keeper)}. Mend that, and {again}") from None
    if keeper.stopping and state.step < last_step and not schedule.exhausted:
        STOP.clear()
        raise Stopped(f"stopped on request, and saved step {state.step:,} in {run}: go on with --resume")
    return state, keeper.seconds / (time.monotonic() - start)


def _take_steps(
    learner: Learner, schedule: Schedule, state: TrainingState, last_step: int, keeper: Keeper, log: Log, report: Report
) -> TrainingState:
    """Train until `last_step`, until patience runs out, or until asked to stop."""
    network, per_epoch = learner.network, learner.reader.steps_per_epoch
    frequency = Fraction(str(schedule.settings.validations_per_epoch))
    meter, earlier_stints = Meter(network.job, state.step + 1, learner.reader.rows / per_epoch), state.stints
    layout = network.embeddings.layout(network.ranks)
    learner.scale_learning_rates(schedule.rate_factor)
    step = state.step
    try:
        for step, loss in enumerate(learner.steps(state.step, last_step), state.step + 1):
            scheduled, due, epoch = step * frequency % per_epoch < frequency, keeper.is_due(step), step / per_epoch
            validating = scheduled or step == last_step
            if reading := meter.count(step, loss, look=validating or due):
                log("train", {"step": step, "epoch": epoch, **reading, "rate_factor": schedule.rate_factor})
                speed = f", {rate:,.0f} rows/s" if (rate := meter.stint.rows_per_s) else ""
                report(Progress("training", step, last_step, f"epoch {epoch:.2f}, loss {reading['loss']:.4f}{speed}"))
            if not (validating or due):
                continue
            if validating and network.job.schema.splits["valid"].rows:
                metrics = _validate(network)
                schedule.history.append(Validation(step=step, metrics=metrics, scheduled=scheduled))
                log("valid", {"step": step, "epoch": epoch, **metrics.as_dict()})  # first, so no checkpoint lacks it
                report(Message(f"epoch {epoch:.2f}: validation {metrics}"))
            state = TrainingState(
                step=step,
                best_step=schedule.best.step if schedule.best else step,
                history=tuple(schedule.history),
                stints=(*earlier_stints, meter.stint),
                layout=layout,
                dense_parameters=sum(parameter.numel() for parameter in network.task.parameters()),
                inherited_steps=learner.inherited_steps,
            )
            (keeper.save if due or schedule.exhausted or step == last_step else keeper.offer)(state)
            if schedule.exhausted or keeper.stopping:
                break
            learner.scale_learning_rates(schedule.rate_factor)
            meter.restart()
    except NotFiniteError:
        raise NotFiniteError(step) from None
    return state


def _kept(keeper: Keeper) -> str:
    step = keeper.saved_step
    return f"the checkpoint of step {step:,} is kept" if step else "no checkpoint had been written"


def _trained_baseline(job: Job, run: Location, ranks: Ranks, report: Report) -> TrainResult | None:
    if not (baseline := baseline_of(job)):
        return None

    def progress_and_warnings(event: Progress | Message) -> None:
        if isinstance(event, Progress):
            report(replace(event, stage=f"training {baseline.recipe.model}"))
        elif event.text.startswith("warning"):
            report(event)

    result = train(baseline, run / BASELINE, ranks, progress_and_warnings)
    gc.collect()  # sharded tables, which lie in cycles
    if result.validation:
        report(Message(f"{baseline.recipe.model}, the baseline: validation {result.validation}"))
    return result


def _validate(network: Network) -> Metrics:
    metrics = validation_metrics(network.outcomes(network.held_out("valid")), network.ranks)
    if not math.isfinite(metrics.cost("logloss")):
        raise NotFiniteError
    return replace(metrics, origin=Origin.of(network.job.schema, "valid"))
