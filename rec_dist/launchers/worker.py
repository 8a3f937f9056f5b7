"""What every launcher does on a worker before it calls the job's function."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from rec_dist.core.machine import keep_heap
from rec_dist.core.progress import Report, silent
from rec_dist.core.ranks import Ranks

Result = TypeVar("Result")
Work = Callable[[Ranks, Report], Result]

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def run_worker(work: Work[Result], ranks: Ranks, report: Report) -> Result:
    keep_heap(of_any_size=True)
    # Steps reseed torch's generators, which belong to the caller when the worker runs in their process.
    with torch.random.fork_rng(devices=[ranks.device] if ranks.device.type == "cuda" else []):
        return work(ranks, report if ranks.is_first else silent)


def join_group(ranks: Ranks, meeting_file: Path) -> None:
    """Join this machine's other ranks. They meet through a file, as torch's TCP store listens on every interface."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = _LOOPBACK
    join_through(dist.FileStore(str(meeting_file), ranks.size), ranks)


def join_through(store: dist.Store, ranks: Ranks) -> None:
    if ranks.device.type == "cuda":
        torch.cuda.set_device(ranks.device)
    backend = "nccl" if ranks.device.type == "cuda" else "gloo"
    with _threads_that_wait_their_turn():
        dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
    """Threads started in this block do not preempt others when they wake.

    With every core busy, gloo's socket thread would preempt the holder of a lock, and then spin on that lock.
    """
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):  # only Linux has the policy, and some sandboxes refuse it
            before = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            restore.callback(os.sched_setscheduler, 0, *before)
        yield
