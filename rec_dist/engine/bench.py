"""Timing the real training steps, from the Parquet shards on."""

import resource
import statistics
import sys
import time
from dataclasses import dataclass
from itertools import islice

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
    peak_memory_mb: float  # resident in the host's memory, on the rank with most


def bench(job: Job, seconds: float, ranks: Ranks, report: Report) -> BenchResult:
    learner = Learner(job, ranks)
    learner.network.embeddings.initialise(job.recipe.train.seed)
    steps = learner.steps(0, sys.maxsize)

    def seconds_per_step(count: int) -> float:
        start = time.perf_counter()
        *_, loss = islice(steps, count)
        loss.item()  # waits for a GPU
        return max(ranks.gather(time.perf_counter() - start)) / count

    seconds_per_step(_WARM_UP_STEPS)
    per_round = max(1, round(seconds / _ROUNDS / seconds_per_step(_WARM_UP_STEPS)))
    rates = []
    for done in range(1, _ROUNDS + 1):
        rates.append(learner.reader.rows / learner.reader.steps_per_epoch / seconds_per_step(per_round))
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
        peak_memory_mb=max(ranks.gather(peak_bytes / 1e6)),
    )
