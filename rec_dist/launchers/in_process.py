"""One worker, in the calling process."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

from rec_dist.core.machine import heap_released
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.engine.job import Job
from rec_dist.launchers.environment import temporary_environment
from rec_dist.launchers.worker import Result, Work, join_group, run_worker


@heap_released()
def launch(work: Work[Result], job: Job, report: Report) -> Result:
    ranks = Ranks(device=torch.device("cuda", 0) if job.device == "cuda" else torch.device("cpu"))
    if job.placement is None:
        return run_worker(work, ranks, report)
    # TorchRec wants a process group, even of one.
    with TemporaryDirectory() as scratch, temporary_environment():
        join_group(ranks, Path(scratch, "ranks"))
        try:
            return run_worker(work, ranks, report)
        finally:
            dist.destroy_process_group()
