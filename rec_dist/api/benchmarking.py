"""Timing the training steps."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rec_dist.api.generating import generated, recipe_for
from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.machine import usable_cores
from rec_dist.core.progress import Message, Report, silent
from rec_dist.core.storage import Location, locate
from rec_dist.launchers import connected, launch
from rec_dist.launchers.connection import cluster_for

if TYPE_CHECKING:
    from rec_dist.core.hardware import Hardware
    from rec_dist.core.ranks import Ranks
    from rec_dist.data.workloads import Shape
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.job import Job
    from rec_dist.engine.settings import Recipe
    from rec_dist.engine.sweeps import Sweep

Counts = int | Sequence[int] | str | None


def bench(
    model: str | type,
    *,
    workload: str | None = None,
    shape: Mapping[str, Any] | None = None,
    data: PathLike | None = None,
    seconds: float = 10.0,
    workers: Counts = None,
    batch_sizes: Counts = None,
    trace: PathLike | None = None,
    overwrite: bool = False,
    address: str | None = None,
    config: PathLike | None = None,
    report: Report = silent,
    **settings: Any,
) -> BenchResult | Sweep:
    """Time training steps for about `seconds`, on prepared `data` or a generated workload, altered by `shape`.

    With `batch_sizes`, or several counts of `workers`, each is timed in turn and a Sweep is returned.
    `trace` names a file for torch's profile of a few steps.
    """
    from rec_dist.core.hardware import Hardware
    from rec_dist.core.outputs import staged_file
    from rec_dist.core.schema import Schema
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.data.workloads import Shape
    from rec_dist.engine.sweeps import Sweep

    counts, sizes = _as_counts(workers, "--workers"), _as_counts(batch_sizes, "--batch-sizes")
    sweeps, altered = len(counts) > 1 or bool(sizes), Shape.parse(shape or {})
    if data and (workload or shape):
        raise UserError(f"--{'workload' if workload else 'shape'} generates data and --data names some: choose one")
    if sizes and "batch_size" in settings:
        raise UserError("setting batch_size has no effect with --batch-sizes")
    if overwrite and not trace:
        raise UserError("--overwrite has no effect without --trace")
    if trace and sweeps:
        raise UserError("--trace profiles one job, and a sweep has several: choose one")
    settings = overlay(
        {"max_history": altered.history} if altered.history else {}, overlay(read_config(config), settings)
    )
    address = cluster_for(address, max(counts, default=None))
    with ExitStack() as stack:
        trace_file = stack.enter_context(staged_file(locate(trace), overwrite)) if trace else None
        hardware, scratch = stack.enter_context(connected(address)), stack.enter_context(TemporaryDirectory())
        recipe = recipe_for(workload, model, counts[0] if counts else (hardware or Hardware.here()).gpus, settings)
        folder = locate(data) if data else generated(recipe, workload, Path(scratch), altered)
        groups = _jobs_by_workers(folder, recipe, counts, sizes, hardware, report)
        # Workers that share this machine's cores get as many each at every count, as if more came with their own.
        shares_cores = len(counts) > 1 and hardware is None and groups[0][0].device == "cpu"
        threads = max(1, usable_cores() // counts[-1]) if shares_cores else None
        results = []
        for jobs in groups:
            work = _Timing(jobs, seconds, bool(trace), threads, None if data else (workload, altered))
            results += launch(work, jobs[0], report, address, shared=[jobs[0].data / Schema.file_name] if data else [])
        if trace_file:
            trace_file.write_bytes(results[0].trace or b"")
    return Sweep.of(results) if sweeps else results[0]


def _as_counts(given: Counts, option: str) -> list[int]:
    words = [] if given is None else given.split(",") if isinstance(given, str) else given
    texts = [str(word).strip() for word in (words if isinstance(words, Sequence) else [words])]
    if not all(text.isdecimal() and int(text) for text in texts):
        raise UserError(f"{option} {','.join(texts)}: expected whole numbers above 0, with commas between")
    return sorted(set(map(int, texts)))


def _jobs_by_workers(
    folder: Location, recipe: Recipe, counts: list[int], sizes: list[int], hardware: Hardware | None, report: Report
) -> list[list[Job]]:
    """All are checked before any is timed."""
    from rec_dist.core.schema import Schema
    from rec_dist.data.shards import check_shards
    from rec_dist.engine.checks import refuse_idle
    from rec_dist.engine.job import Job
    from rec_dist.engine.room import check_room
    from rec_dist.engine.sweeps import batch_sizes_for

    first = Job.resolve(folder, Schema.load(folder), recipe, counts[0] if counts else None, hardware)
    check_shards(folder, first.schema, ["train"])
    refuse_idle(recipe, first.schema)

    def job(workers: int, batch_size: int) -> Job:
        sized = recipe.model_copy(update={"train": recipe.train.model_copy(update={"batch_size": batch_size})})
        resolved = Job.resolve(folder, first.schema, sized, workers, hardware)
        check_room(resolved)
        return resolved

    groups = [
        [job(workers, size) for size in batch_sizes_for(workers, first.workers, sizes or [first.batch_size])]
        for workers in counts or [first.workers]
    ]
    forest = first.fitted(report).forest
    return [[replace(job, forest=forest) for job in jobs] for jobs in groups]


@dataclass(frozen=True)
class _Timing:
    """What each worker does. The jobs share one start of the workers."""

    jobs: list[Job]
    seconds: float
    traced: bool
    threads: int | None
    workload: tuple[str | None, Shape] | None

    def __call__(self, ranks: Ranks, report: Report) -> list[BenchResult]:
        import torch

        from rec_dist.engine.bench import bench

        folder = self.jobs[0].data
        results: list[BenchResult] = []
        with TemporaryDirectory() as scratch, ExitStack() as restore:
            if self.workload and not folder.exists():  # on another node than the driver's
                folder = generated(self.jobs[0].recipe, self.workload[0], Path(scratch), self.workload[1])
            if self.threads:
                restore.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.threads)
            for job in self.jobs:
                if results:
                    gc.collect()  # the last job's tables
                report(Message(f"timing {job}"))
                results.append(bench(replace(job, data=folder), self.seconds, ranks, report, self.traced))
        return results
