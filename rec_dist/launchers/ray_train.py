"""Several workers, under Ray Train's TorchTrainer."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any

import ray.train
import ray.train.torch
import torch
from ray.train.backend import Backend
from ray.util.queue import Queue

from rec_dist.core.errors import UserError
from rec_dist.core.machine import usable_cores
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.engine.job import Job
from rec_dist.launchers.connection import Connection
from rec_dist.launchers.worker import Result, Work, join_group, run_worker


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other ranks' GPUs


class _OwnProcessGroup(ray.train.torch.TorchConfig):
    """Leaves the process group to `join_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class _Trainer(ray.train.torch.TorchTrainer):
    def _register_sigint_handler(self, controller: object) -> None:
        """Let Ctrl-C raise KeyboardInterrupt. Ray's handler ends the process before anything is cleaned up."""


def launch(work: Work[Result], job: Job, connection: Connection, report: Report) -> Result:
    """Run on the Ray instance that this process is connected to, and return the first rank's result."""
    threads, scratch = max(1, usable_cores() // job.workers), connection.scratch
    assert scratch
    with _relayed(report) as events:

        def on_worker() -> Result:
            torch.set_num_threads(threads)
            context = ray.train.get_context()
            ranks = Ranks(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
            join_group(ranks, scratch / "ranks")
            try:
                result = run_worker(work, ranks, events.put_nowait)
            except Exception as error:
                error.add_note(f"On rank {ranks.rank}: {traceback.format_exc()}")  # Ray would cut it short
                raise
            # Not on failure: the other ranks would then fail too, and hide the first error behind their own.
            ranks.barrier()
            torch.distributed.destroy_process_group()
            return result

        trainer = _Trainer(
            lambda: connection.carried(on_worker)(),
            torch_config=_OwnProcessGroup(),
            scaling_config=ray.train.ScalingConfig(num_workers=job.workers, use_gpu=job.device == "cuda"),
            run_config=ray.train.RunConfig(name="job", storage_path=str(scratch)),
        )
        try:
            return trainer.fit().return_value
        except ray.train.WorkerGroupError as error:
            raise _first_cause(error) from None


@contextmanager
def _relayed(report: Report) -> Iterator[Any]:
    """A queue whose events reach `report` in this process."""
    events = Queue(actor_options={"num_cpus": 0})

    def relay() -> None:
        for event in iter(events.get, None):
            report(event)

    thread = Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield events
    finally:
        events.put(None)
        thread.join()


def _first_cause(error: ray.train.WorkerGroupError) -> Exception:
    return min(error.worker_failures.values(), key=lambda cause: not isinstance(cause, UserError), default=error)
