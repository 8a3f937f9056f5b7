"""One Ray Train worker: it finds the others, does the work, and heeds being told to leave."""

import os
import secrets
import signal
import traceback
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Generic

import psutil
import ray.train
import ray.train.collective
import ray.train.torch
import torch
import torch.distributed as dist
from ray._private.state import state as cluster_state

from rec_dist.core.ranks import Ranks
from rec_dist.core.stopping import STOP, Stopped
from rec_dist.engine.job import require_torchrec
from rec_dist.launchers.channel import Channel, Running
from rec_dist.launchers.restarts import EvictedError
from rec_dist.launchers.worker import Result, Work, join_group, join_through, run_worker

_evicted = Event()


def heed_sigterm() -> None:
    """For a worker's main thread. The work runs in another, which may not set handlers."""
    signal.signal(signal.SIGTERM, _evict)


def _evict(*_: Any) -> None:
    if not _evicted.is_set():
        _evicted.set()
        STOP.set()


@dataclass(frozen=True)
class RayWorker(Generic[Result]):
    work: Work[Result]
    sharded: bool
    threads: int
    scratch: Path | None  # where the workers of a private instance meet
    channel: Channel

    def __call__(self) -> Result:
        node = ray.get_runtime_context().get_node_id()
        self.channel.tether(lambda: _evict() if node in cluster_state.get_draining_nodes() else None)
        if self.sharded:
            require_torchrec()
        torch.set_num_threads(self.threads)
        ranks = self._joined()
        if ranks.is_first:
            self.channel.send(Running(True))
        try:
            result = run_worker(self.work, ranks, self.channel.send)
        except Stopped:
            if any(evicted := ranks.gather(_evicted.is_set())):
                raise EvictedError(f"worker {evicted.index(1)} was told to leave, and all have saved") from None
            raise
        except Exception as error:
            error.add_note(f"On rank {ranks.rank}: {traceback.format_exc()}")  # Ray would cut it short
            raise
        # Not on failure: the other ranks would then fail too, and hide the first error behind their own.
        ranks.barrier()
        dist.destroy_process_group()
        return result

    def _joined(self) -> Ranks:
        context, from_first = ray.train.get_context(), ray.train.collective.broadcast_from_rank_zero
        ranks = Ranks(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
        if self.scratch:
            join_group(ranks, self.scratch / from_first(f"ranks-{secrets.token_hex(4)}"))  # anew after a restart
            return ranks
        address = ray.util.get_node_ip_address()
        # Left alone, gloo uses the address of the host's name, which is often a loopback address.
        for interface, owned in psutil.net_if_addrs().items():
            if any(own.address == address for own in owned):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        server = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False) if ranks.is_first else None
        place = from_first((address, server.port) if server else None)
        join_through(server or dist.TCPStore(*place), ranks)
        return ranks
