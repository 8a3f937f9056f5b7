"""Two one-core workers against one, on the sharded back end: python benchmarks/scaling.py [MODEL:BATCH ...]

The workers are long-lived processes, each held to its core, that run `rec-dist bench`'s function over gloo.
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

CASES = ["deepfm:4096", "din:1024", "din:4096"]  # the batch is that of all workers together
WAYS = [("local", 1), ("sharded", 1), ("sharded", 2)]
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
    with TemporaryDirectory() as scratch:
        futures = [processes[rank].submit(on_rank, job, rank, Path(scratch, "ranks")) for rank in range(job.workers)]
        return min(future.result() for future in futures)


def row(processes, case):
    model, batch_size = case.split(":")
    with TemporaryDirectory() as scratch:
        data = generated(Recipe.parse(model, {}), None, Path(scratch))
        recipes = [Recipe.parse(model, {"device": "cpu", "batch_size": batch_size, "backend": b}) for b, _ in WAYS]
        jobs = [Job.resolve(data, Schema.load(data), r, workers) for r, (_, workers) in zip(recipes, WAYS, strict=True)]
        rounds = [[rate(processes, job) for job in jobs] for _ in range(ROUNDS)]
    local, one, two = map(median, zip(*rounds, strict=True))
    ratios = ", ".join(f"{pair / alone:.2f}" for _, alone, pair in rounds)
    return f"| {model} | {int(batch_size):,} | {local:,.0f} | {one:,.0f} | {two:,.0f} | {two / one:.2f}x | {ratios} |"


if __name__ == "__main__":
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))[:2]
    processes = [ProcessPoolExecutor(1, context, hold_to, (core,)) for core in cores]
    print("| model | batch | 1 local | 1 sharded | 2 sharded | ratio | by round |\n|---|---|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        print(row(processes, case), flush=True)
