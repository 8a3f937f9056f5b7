"""Two one-core workers against one, on the sharded back end: python benchmarks/scaling.py [MODEL:BATCH ...]

The workers are long-lived processes, each held to its core, that run `rec-dist bench`'s function over gloo. The
ceiling is what two workers reach that each take half the batch, side by side, and exchange nothing.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from rec_dist.api.generating import generated
from rec_dist.core.progress import silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.engine.bench import bench
from rec_dist.engine.job import Job
from rec_dist.engine.settings import Recipe
from rec_dist.launchers.worker import join_group, run_worker

CASES = ["deepfm:4096", "din:1024", "din:4096"]  # one worker's batch
ROUNDS, SECONDS = 3, 1.5


def hold_to(core):
    os.sched_setaffinity(0, {core})
    torch.set_num_threads(1)


def on_rank(job, rank, meeting_file):
    ranks = Ranks(rank, job.workers)
    join_group(ranks, meeting_file)
    result = run_worker(partial(bench, job, SECONDS), ranks, silent)
    ranks.barrier()
    torch.distributed.destroy_process_group()
    return result.rows_per_s


def rate(processes, job):
    """Of as many copies of the job as the processes can run at once."""
    with TemporaryDirectory() as scratch:
        futures = [
            process.submit(on_rank, job, n % job.workers, Path(scratch, str(n // job.workers)))
            for n, process in enumerate(processes)
        ]
        return sum(future.result() for future in futures) / job.workers


def row(processes, case):
    model, batch_size = case.split(":")
    with TemporaryDirectory() as scratch:
        data = generated(Recipe.parse(model, {}), None, Path(scratch))

        def job(workers, batches, precision="auto"):
            settings = {"device": "cpu", "backend": "sharded", "precision": precision}
            recipe = Recipe.parse(model, settings | {"batch_size": int(batches * int(batch_size))})
            return Job.resolve(data, Schema.load(data), recipe, workers)

        one = job(1, 1)
        pairs = [job(2, 2), job(2, 1), job(1, 0.5, one.precision)]
        rounds = [[rate(processes[:1], one), *(rate(processes, pair) for pair in pairs)] for _ in range(ROUNDS)]
    alone, *together = map(median, zip(*rounds, strict=True))
    return f"| {model} | {int(batch_size):,} | {alone:,.0f} | {' | '.join(f'{two / alone:.2f}x' for two in together)} |"


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # as Ray and torchrun do for such workers
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))[:2]
    processes = [ProcessPoolExecutor(1, context, hold_to, (core,)) for core in cores]
    print("| model | batch | one worker | two, with that batch each | two, sharing it | ceiling when sharing |")
    print("|---" * 6 + "|")
    for case in sys.argv[1:] or CASES:
        print(row(processes, case), flush=True)
