"""Long-lived processes that form a real gloo group for each call, so that tests pay for imports only once."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from rec_dist.core.progress import silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.engine import loop
from rec_dist.engine.job import Job
from rec_dist.engine.run_folders import new_run, resumed_run
from rec_dist.engine.runs import Run
from rec_dist.engine.settings import Recipe
from rec_dist.launchers.worker import join_group, run_worker
from rec_dist.own_models.choosing import chosen
from rec_dist.own_models.source import ModelSource

PLACEMENTS = {
    "local": {"backend": "local"},
    "planner": {"backend": "sharded"},
    "table_wise": {"sharding": "table_wise"},
    "column_wise": {"sharding": "column_wise"},
    "data_parallel": {"sharding": "data_parallel"},
    "mixed": {"sharding": "table_wise", "table_sharding": {"few": "data_parallel", "item": "column_wise"}},
}


def make_job(data, model, workers=1, **settings):
    choice = model if isinstance(model, ModelSource) else chosen(model)
    return Job.resolve(data, Schema.load(data), Recipe.parse(choice, {"device": "cpu"} | settings), workers)


def _on_rank(work, ranks, meeting_file):
    torch.set_num_threads(1)
    join_group(ranks, meeting_file)
    try:
        result = run_worker(work, ranks, silent)
        ranks.barrier()
        return result
    finally:
        torch.distributed.destroy_process_group()


class RankPool:
    def __init__(self, size, folder):
        self._processes = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(size)]
        self._folder, self._calls = folder, 0

    def run(self, workers, work):
        """Each rank's result of `work(ranks, report)`."""
        self._calls += 1
        meeting_file = self._folder / str(self._calls)
        futures = [self._processes[n].submit(_on_rank, work, Ranks(n, workers), meeting_file) for n in range(workers)]
        return [future.result(timeout=300) for future in futures]

    def train(self, job, run):
        """Train into `run`, or resume it if it exists."""
        with resumed_run(Run.open(run), job) if run.exists() else new_run(run, job, False, silent) as ready:
            return self.run(job.workers, partial(loop.train, ready, run))[0]

    def close(self):
        for process in self._processes:
            process.shutdown()
