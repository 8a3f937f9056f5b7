"""Timing the real training steps, from the Parquet shards on."""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from operator import mul

from torch import Tensor

from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner

_ROUNDS = 5
_WARM_UP_STEPS = 5


@dataclass(frozen=True)
class BenchResult:
    model: str
    workers: int
    device: str
    backend: str
    precision: str
    table_optimizer: str
    batch_size: int
    rows_per_s: float  # the median round
    slowest_rows_per_s: float
    fastest_rows_per_s: float
    step_seconds: list[float]  # for each phase of an epoch
    peak_memory_mb: float  # resident in the host's memory, on the rank with most


def bench(job: Job, seconds: float, ranks: Ranks, report: Report) -> BenchResult:
    learner = Learner(job, ranks)
    learner.network.embeddings.initialise(job.recipe.train.seed)
    phases = getattr(learner.reader, "phase_steps", [learner.reader.steps_per_epoch])
    timers = [_timer(_steps_of(learner, phases, n), seconds / _ROUNDS / len(phases), ranks) for n in range(len(phases))]
    rates, step_seconds = [], []
    for done in range(1, _ROUNDS + 1):
        step_seconds.append([timer() for timer in timers])
        rates.append(learner.reader.rows / sum(map(mul, phases, step_seconds[-1])))
        report(Progress("timing", done, _ROUNDS, f"{rates[-1]:,.0f} rows/s"))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return BenchResult(
        model=job.recipe.model,
        workers=job.workers,
        device=job.device,
        backend=job.backend,
        precision=job.precision,
        table_optimizer=job.recipe.train.table_optimizer,
        batch_size=job.batch_size,
        rows_per_s=statistics.median(rates),
        slowest_rows_per_s=min(rates),
        fastest_rows_per_s=max(rates),
        step_seconds=[statistics.median(phase) for phase in zip(*step_seconds, strict=True)],
        peak_memory_mb=max(ranks.gather(peak_bytes / 1e6)),
    )


def _steps_of(learner: Learner, phases: list[int], phase: int) -> Iterator[Tensor]:
    """Phases differ in their cost, so each is timed by itself."""
    if len(phases) == 1:
        return learner.steps(0, sys.maxsize)
    firsts = count(sum(phases[:phase]), sum(phases))
    return chain.from_iterable(learner.steps(first, first + phases[phase]) for first in firsts)


def _timer(steps: Iterator[Tensor], seconds: float, ranks: Ranks) -> Callable[[], float]:
    """Warm up, and return a function that takes steps for about `seconds` and tells the time of one."""

    def seconds_per_step(number: int) -> float:
        start = time.perf_counter()
        *_, loss = islice(steps, number)
        loss.item()  # waits for a GPU
        return max(ranks.gather(time.perf_counter() - start)) / number

    seconds_per_step(_WARM_UP_STEPS)
    return partial(seconds_per_step, max(1, round(seconds / seconds_per_step(_WARM_UP_STEPS))))
