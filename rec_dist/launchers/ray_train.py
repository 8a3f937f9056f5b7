"""Workers under Ray Train's TorchTrainer, as the driver sees them."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import ray.train
import ray.train.torch
from ray.train.backend import Backend
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from rec_dist.core.errors import UserError
from rec_dist.core.machine import usable_cores
from rec_dist.core.progress import Message, Report
from rec_dist.core.stopping import STOP
from rec_dist.engine.job import Job
from rec_dist.launchers.channel import Event, Running, open_channel
from rec_dist.launchers.connection import Connection
from rec_dist.launchers.environment import temporary_environment
from rec_dist.launchers.ray_worker import RayWorker, heed_sigterm
from rec_dist.launchers.restarts import Restarts, first_cause, is_loss, summary
from rec_dist.launchers.worker import Result, Work


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other ranks' GPUs

    def on_start(self, worker_group: Any, backend_config: "_OwnProcessGroup") -> None:
        if backend_config.resumable:
            worker_group.execute(heed_sigterm)


@dataclass
class _OwnProcessGroup(ray.train.torch.TorchConfig):
    """Leaves the process group to `RayWorker`."""

    resumable: bool = False

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Trainer(ray.train.torch.TorchTrainer):
    restarts: Restarts
    controller: Any = None

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        return super()._initialize_and_run_controller(**arguments | {"failure_policy": self.restarts})

    def _register_sigint_handler(self, controller: Any) -> None:
        """Let Ctrl-C raise KeyboardInterrupt. Ray's handler ends the process before anything is cleaned up."""
        self.controller = controller


@dataclass
class _Watcher:
    report: Report
    trainer: _Trainer | None = None
    running: bool = False

    def receive(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Running):
                self.running = event.now
            else:
                self.report(event)
        if STOP.is_set() and not self.running:  # there is nothing to save, and workers may be long in coming
            self.abort()

    def abort(self) -> None:
        if self.trainer and self.trainer.controller:
            ray.kill(self.trainer.controller)


def launch(work: Work[Result], job: Job, connection: Connection, report: Report, resumable: bool) -> Result:
    """Run on the Ray instance that this process is connected to, and return the first rank's result."""
    settings, scaling, watcher = job.recipe.train, _scaling(job), _Watcher(report)
    threads = max(1, usable_cores() // job.workers) if connection.scratch else int(scaling.num_cpus_per_worker)
    free = ray.available_resources()
    if not connection.scratch and any(free.get(name, 0) < need for name, need in scaling.total_resources.items()):
        report(Message(f"the cluster is busy: waiting for up to {settings.wait_minutes:g} minutes"))
    with (
        temporary_environment(
            RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.2",
            RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S=str(settings.wait_minutes * 60),
            RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",  # each worker watches its own node
            RAY_TRAIN_METRICS_ENABLED="0",
        ),
        TemporaryDirectory() as unused,  # checkpoints do not pass through Ray Train, so nodes need not share this
        open_channel(watcher.receive) as channel,
    ):
        worker = connection.carried(RayWorker(work, bool(job.placement), threads, connection.scratch, channel))
        watcher.trainer = trainer = _Trainer(
            lambda: worker(),
            torch_config=_OwnProcessGroup(resumable=resumable),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(name="rec-dist", storage_path=unused),
        )
        trainer.restarts = Restarts(settings.restarts if resumable else 0, channel)
        try:
            return trainer.fit().return_value
        except ray.train.TrainingFailedError as error:
            raise _explained(error, job, resumable) from None
        except ray.exceptions.RayActorError:
            if STOP.is_set():
                raise KeyboardInterrupt from None
            raise
        finally:
            watcher.abort()


def _scaling(job: Job) -> ray.train.ScalingConfig:
    settings, on_gpus = job.recipe.train, job.device == "cuda"
    resources: dict[str, float] = {"CPU": settings.reserved_cpus(job.hardware, job.device)}
    return ray.train.ScalingConfig(
        num_workers=job.workers,
        use_gpu=on_gpus,
        resources_per_worker=resources | ({"GPU": settings.gpus_per_worker} if on_gpus else {}),
        placement_strategy=settings.placement.upper() if settings.gpus_per_worker == 1 else "STRICT_SPREAD",
    )


def _explained(error: ray.train.TrainingFailedError, job: Job, resumable: bool) -> Exception:
    cause, settings = first_cause(error), job.recipe.train
    advice = " A run with a checkpoint can go on with --resume, also on fewer workers" if resumable else ""
    if isinstance(cause, WorkerGroupStartupTimeoutError):
        return UserError(
            f"no room for {job.workers} workers came within wait_minutes={settings.wait_minutes:g}.{advice}"
        )
    if is_loss(cause):
        spent = f", and restarts={settings.restarts} allows no more" if resumable else ""
        return UserError(f"{summary(error)}{spent}.{advice}\n{cause}")
    return cause
