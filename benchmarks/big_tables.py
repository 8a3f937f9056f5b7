"""Train, save and reload tables that fit neither of two workers: python benchmarks/big_tables.py FOLDER

It takes about 11 GB of memory, and 8 GB in FOLDER while it runs. Each stage starts its own Ray Train workers.
"""

import resource
import sys
import time
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import silent
from rec_dist.core.schema import Schema
from rec_dist.data.workloads import FILTERED_SIZES, write_random_clicks
from rec_dist.engine.checkpoints import TrainingState, restore, save_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.room import training_plan
from rec_dist.engine.settings import Recipe
from rec_dist.engine.tensor_files import own_contents
from rec_dist.launchers import launch

LARGE_ROWS, STEPS = 29_000_000, 50
SETTINGS = {"device": "cpu", "dim": 31, "batch_size": 1024}  # rows of 32 numbers need no padding
HOST_BYTES = 9 * 10**9  # what the planner is told, so that the large table fits neither worker's half


def checksum(embeddings):
    crc = 0
    for shard in embeddings.shards():
        for tensor in (shard.values, *shard.states.values()):
            for part in tensor.split(100_000):
                crc = zlib.crc32(part.contiguous().numpy(), crc)
    return crc


def stage(job, run, ranks, report):
    """Train and save or, if that has been done, load and train on."""
    learner, start = Learner(job, ranks), time.perf_counter()
    embeddings = learner.network.embeddings
    if restore(run, learner, report):
        seconds, crc = time.perf_counter() - start, checksum(embeddings)
        *_, loss = learner.steps(STEPS, 2 * STEPS)
    else:
        embeddings.initialise(0)
        *_, loss = learner.steps(0, STEPS)
        start, contents = time.perf_counter(), own_contents(learner.network, learner.optimizers)
        save_checkpoint(run, contents, TrainingState(step=STEPS, best_step=STEPS), ranks, job.check_claim)
        seconds, crc = time.perf_counter() - start, checksum(embeddings)
    assert loss.isfinite()
    peaks = ranks.gather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
    return ranks.gather(crc), sum(embeddings.layout(ranks).worker_bytes), peaks, seconds


if __name__ == "__main__":
    with TemporaryDirectory(dir=sys.argv[1]) as scratch:
        data, run = Path(scratch), Path(scratch, "run").resolve()
        write_random_clicks(data, [LARGE_ROWS, *FILTERED_SIZES[:8]])
        recipe, hardware = Recipe.parse("deepfm", SETTINGS), replace(Hardware.here(), host_bytes=HOST_BYTES)
        job = Job.resolve(data, Schema.load(data), recipe, 2, hardware)
        print(f"{job}; the table of {LARGE_ROWS:,} rows is {training_plan(job).sharding_of('F0')[0]}\n")
        print(
            "| stage | tables and state, GB | each worker's peak, GB | ratio | seconds to save or load |\n"
            + "|---" * 5
            + "|"
        )
        checksums = []
        for name in ("train and save", "load and train"):
            crcs, size, peaks, seconds = launch(partial(stage, job, run), job, silent)
            checksums.append(crcs)
            gigabytes = ", ".join(f"{peak / 1e9:.2f}" for peak in peaks)
            print(f"| {name} | {size / 1e9:.2f} | {gigabytes} | {size / max(peaks):.2f} | {seconds:.0f} |", flush=True)
        assert checksums[0] == checksums[1], "the loaded tables differ from the saved ones"
        print("\nThe loaded tables and state equal the saved ones.")
