"""Ways to run one function on every rank of a job. Importing this package loads neither torch nor Ray."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.launchers.connection import ray_connection
from rec_dist.launchers.environment import WithVariables, under_torchrun

if TYPE_CHECKING:
    from rec_dist.core.hardware import Hardware
    from rec_dist.core.storage import Location
    from rec_dist.engine.job import Job
    from rec_dist.launchers.worker import Result, Work


@contextmanager
def connected(address: str | None) -> Iterator[Hardware | None]:
    """Yield what the jobs that are launched in this block will run on, or None for this machine."""
    if under_torchrun():
        from rec_dist.launchers import torchrun

        if address:
            raise UserError("torchrun has started the workers, and --address would have Ray start them: choose one")
        yield torchrun.lead().hardware
    elif address:
        with ray_connection(address):
            from rec_dist.launchers.survey import cluster_hardware

            yield cluster_hardware()
    else:
        yield None


def launch(
    work: Work[Result],
    job: Job,
    report: Report,
    address: str | None = None,
    *,
    shared: Sequence[Location] = (),
    resumable: bool = False,
) -> Result:
    """Return the first rank's result. One worker on this machine needs no Ray, and is spared its start-up.

    Every node must see the small files `shared` as this process does. `resumable` work goes on from its last checkpoint
    when it is called again, and saves one when it is asked to stop.
    """
    from rec_dist.launchers import in_process, torchrun
    from rec_dist.launchers.visibility import checked

    on_ray = bool(address) or (job.workers > 1 and not under_torchrun())
    _refuse_idle(job, bool(address), on_ray)
    if job.warning:
        report(Message(job.warning))
    if job.placement:
        work = WithVariables(work, {"LOCAL_WORLD_SIZE": str(job.placement.per_node)})  # TorchRec groups ranks by it
    if not on_ray and job.workers == 1:
        return in_process.launch(work, job, report)
    work = checked(work, shared)
    if not on_ray:
        return torchrun.lead().launch(work, job, report)
    report(Message(f"starting {job.workers} Ray Train worker{'s' * (job.workers > 1)}"))
    with ray_connection(address, job.workers, job.workers if job.device == "cuda" else 0) as connection:
        from rec_dist.launchers import ray_train

        return ray_train.launch(work, job, connection, report, resumable)


def _refuse_idle(job: Job, on_cluster: bool, on_ray: bool) -> None:
    idle = {"gpus_per_worker": "on CPUs"} if job.device == "cpu" else {}
    if not on_cluster:
        idle |= dict.fromkeys(["cpus_per_worker", "gpus_per_worker", "placement", "wait_minutes"], "without --address")
    if not on_ray:
        idle["restarts"] = "unless Ray starts the workers"
    settings = job.recipe.train
    for name, reason in idle.items():
        if getattr(settings, name) != type(settings).model_fields[name].default:
            raise UserError(f"setting {name} has no effect {reason}")
