"""Ways to run one function on every rank of a job."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rec_dist.core.progress import Message, Report
from rec_dist.engine.job import Job
from rec_dist.launchers import in_process
from rec_dist.launchers.local_ray import local_ray
from rec_dist.launchers.worker import Result, Work


def launch(work: Work[Result], job: Job, report: Report) -> Result:
    """Return the first rank's result. One worker needs no Ray, and is spared its start-up."""
    if job.workers == 1:
        return in_process.launch(work, job, report)
    report(Message(f"starting {job.workers} Ray Train workers"))
    gpus = job.workers if job.device == "cuda" else 0
    # Ray's sockets live here, and a socket's path must be short: $TMPDIR may not be.
    with TemporaryDirectory(prefix="rec-dist-", dir="/tmp") as scratch, local_ray(Path(scratch), job.workers, gpus):
        from rec_dist.launchers import ray_train

        return ray_train.launch(work, job, Path(scratch), report)
