"""Timing the real training steps, from the Parquet shards on."""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, islice
from pathlib import Path
from statistics import mean, median

import torch
from torch import Tensor

from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.stages import STAGES, Stage
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.products import flops_of, product_rate
from rec_dist.engine.stage_clock import seconds_by_stage, trace_of

_ROUNDS = 5
_TRACED_STEPS = 5
_WARM_UP_SECONDS, _MOST_WARM_UP_STEPS = 0.3, 8


@dataclass(frozen=True)
class BenchResult:
    model: str
    workers: int
    device: str
    threads: int  # of each worker
    backend: str
    precision: str
    table_optimizer: str
    batch_size: int
    rows_per_s: float  # the median round
    slowest_rows_per_s: float
    fastest_rows_per_s: float
    step_seconds: list[float]  # for each phase of an epoch
    stage_seconds: dict[Stage, float]  # of an epoch's mean step, on the mean rank
    peak_memory_mb: float  # resident in the host's memory, on the rank with most
    peak_gpu_memory_mb: float | None
    product_gflops: float  # per second, in the steps' matrix products
    machine_gflops: float | None  # per second, in large products on all workers at once; None if the steps have none
    product_share: float | None
    trace: bytes | None = field(default=None, repr=False)


def bench(job: Job, seconds: float, ranks: Ranks, report: Report, traced: bool = False) -> BenchResult:
    """The rounds that give the speed run as in `train`. Further steps are watched for all the rest."""
    _forget_peak_memory(ranks.device)
    learner = Learner(job, ranks)
    learner.network.embeddings.initialise(job.recipe.train.seed)
    phases, rows = _phases(learner, seconds / _ROUNDS), learner.reader.rows / learner.reader.steps_per_epoch
    rates, step_seconds = [], []
    for done in range(1, _ROUNDS + 1):
        step_seconds.append([phase.seconds_per_step(phase.round_steps) for phase in phases])
        rates.append(rows / sum(phase.share * took for phase, took in zip(phases, step_seconds[-1], strict=True)))
        report(Progress("timing", done, _ROUNDS, f"{rates[-1]:,.0f} rows/s"))
    stages = [phase.stage_seconds() for phase in phases]
    host_mb, gpu_mb = _peak_memory_mb(ranks)
    flops = sum(ranks.gather(sum(phase.share * flops_of(phase.take_steps) for phase in phases)))
    gflops = flops * median(rates) / rows / 1e9
    machine_gflops = sum(ranks.gather(product_rate(ranks.device, job.bf16))) / 1e9 if flops else None
    return BenchResult(
        model=job.recipe.model,
        workers=job.workers,
        device=job.device,
        threads=torch.get_num_threads(),
        backend=job.backend,
        precision=job.precision,
        table_optimizer=job.recipe.train.table_optimizer,
        batch_size=job.batch_size,
        rows_per_s=median(rates),
        slowest_rows_per_s=min(rates),
        fastest_rows_per_s=max(rates),
        step_seconds=[median(phase) for phase in zip(*step_seconds, strict=True)],
        stage_seconds={stage: mean(ranks.gather(sum(own[stage] for own in stages))) for stage in STAGES},
        peak_memory_mb=host_mb,
        peak_gpu_memory_mb=gpu_mb,
        product_gflops=gflops,
        machine_gflops=machine_gflops,
        product_share=gflops / machine_gflops if machine_gflops else None,
        trace=trace_of(lambda: [phase.take_steps(_TRACED_STEPS) for phase in phases]) if traced else None,
    )


class _Phase:
    """One kind of step, warmed up. Kinds differ in their cost, so each is timed by itself."""

    def __init__(self, steps: Iterator[Tensor], share: float, round_seconds: float, ranks: Ranks) -> None:
        """`share` is of an epoch's steps."""
        self._steps, self.share, self._ranks = steps, share, ranks
        self.take_steps(2)
        more = min(_MOST_WARM_UP_STEPS, max(1, round(_WARM_UP_SECONDS / self.seconds_per_step(1))))
        self.round_steps = max(1, round(round_seconds / self.seconds_per_step(more)))

    def take_steps(self, number: int = 1) -> float:
        """The last one's loss, for which a GPU must finish."""
        *_, loss = islice(self._steps, number)
        return loss.item()

    def seconds_per_step(self, number: int) -> float:
        start = time.perf_counter()
        self.take_steps(number)
        return max(self._ranks.gather(time.perf_counter() - start)) / number

    def stage_seconds(self) -> dict[Stage, float]:
        """Its part in an epoch's mean step."""
        seconds = seconds_by_stage(lambda: self.take_steps(self.round_steps), self._ranks.device)
        return {stage: self.share * took / self.round_steps for stage, took in seconds.items()}


def _phases(learner: Learner, round_seconds: float) -> list[_Phase]:
    ranks, per_epoch = learner.network.ranks, learner.reader.steps_per_epoch
    lengths = getattr(learner.reader, "phase_steps", [per_epoch])

    def steps_of(phase: int) -> Iterator[Tensor]:
        if len(lengths) == 1:
            return learner.steps(0, sys.maxsize)
        firsts = count(sum(lengths[:phase]), per_epoch)
        return chain.from_iterable(learner.steps(first, first + lengths[phase]) for first in firsts)

    return [
        _Phase(steps_of(n), steps / per_epoch, round_seconds / len(lengths), ranks) for n, steps in enumerate(lengths)
    ]


def _forget_peak_memory(device: torch.device) -> None:
    """Or that of an earlier job in this process would count."""
    with suppress(OSError):  # only Linux can
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)


def _peak_memory_mb(ranks: Ranks) -> tuple[float, float | None]:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = ranks.device.type == "cuda"
    gpu = max(ranks.gather(torch.cuda.max_memory_allocated(ranks.device) / 1e6)) if on_gpu else None
    return max(ranks.gather(host / 1e6)), gpu
