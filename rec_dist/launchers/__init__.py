"""Ways to run one function on every rank of a job. Importing this package loads neither torch nor Ray."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rec_dist.core.progress import Message, Report
from rec_dist.launchers.connection import ray_connection

if TYPE_CHECKING:
    from rec_dist.engine.job import Job
    from rec_dist.launchers.worker import Result, Work


def launch(work: Work[Result], job: Job, report: Report, address: str | None = None) -> Result:
    """Return the first rank's result. One worker on this machine needs no Ray, and is spared its start-up."""
    if job.workers == 1 and not address:
        from rec_dist.launchers import in_process

        return in_process.launch(work, job, report)
    report(Message(f"starting {job.workers} Ray Train workers"))
    with ray_connection(address, job.workers, job.workers if job.device == "cuda" else 0) as connection:
        from rec_dist.launchers import ray_train

        return ray_train.launch(work, job, connection, report)
