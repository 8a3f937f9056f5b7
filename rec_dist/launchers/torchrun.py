"""Workers that torchrun has started. The first runs the command, as a driver would, and hands the others their work."""

import atexit
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Report, silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.stopping import request_stop
from rec_dist.engine.job import Job
from rec_dist.launchers.worker import Result, Work, join_through, run_worker

_FOREVER = timedelta(days=365)  # torchrun ends the others if the first dies
_DEFERENCE_SECONDS = 2  # of a failure that all ranks have, the first should be the one to tell
_END = "end"


class Group:
    def __init__(self) -> None:
        store, self._rank, self._size = next(dist.rendezvous("env://"))
        self._store = dist.PrefixStore(f"rec-dist/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
        self._orders: Iterator[str] = (f"order/{number}" for number in count())
        own = replace(Hardware.here(), ranks_per_node=int(os.environ["LOCAL_WORLD_SIZE"]))
        self._store.set(f"hardware/{self._rank}", json.dumps(asdict(own)))

    @property
    def hardware(self) -> Hardware:
        machines = [Hardware(**json.loads(self._store.get(f"hardware/{rank}"))) for rank in range(self._size)]
        gpus = sum(min(machine.gpus / (machine.ranks_per_node or 1), 1) for machine in machines)
        most = max(machine.ranks_per_node or 1 for machine in machines)
        return Hardware.least(machines, gpus=round(gpus), ranks_per_node=most, started=self._size)

    def launch(self, work: Work[Result], job: Job, report: Report) -> Result:
        if job.workers != self._size:
            raise UserError(f"--workers {job.workers}: torchrun has started {self._size}")
        order = next(self._orders)
        self._store.set(order, job.device)
        return self._take_part(order, job.device, work, report)

    def dismiss(self) -> None:
        self._store.set(next(self._orders), _END)

    def follow(self) -> NoReturn:
        signal.signal(signal.SIGTERM, request_stop)  # when to leave is for the first to say
        while True:
            order = next(self._orders)
            self._store.wait([order], _FOREVER)
            if (device := self._store.get(order).decode()) == _END:
                sys.exit()
            self._take_part(order, device, None, silent)

    def _take_part(self, order: str, device: str, work: Any, report: Report) -> Any:
        own = f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" else "cpu"
        ranks = Ranks(self._rank, self._size, torch.device(own))
        join_through(dist.PrefixStore(order, self._store), ranks)
        dist.broadcast_object_list(parcel := [work])
        try:
            result = run_worker(parcel[0], ranks, report)
            ranks.barrier()
        except Exception:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun's answer to a failure would cut the clean-up short
            time.sleep(0 if ranks.is_first else _DEFERENCE_SECONDS)
            if self._store.add(f"{order}/failures", 1) > 1:
                sys.exit(1)  # the rank that failed first tells why
            raise
        dist.destroy_process_group()
        return result


@cache
def lead() -> Group:
    """Returns on the first rank only. The others do the work that it launches, and exit when it does."""
    group = Group()
    if int(os.environ["RANK"]):
        group.follow()
    atexit.register(group.dismiss)
    return group
