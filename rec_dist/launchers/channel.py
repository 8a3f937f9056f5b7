"""The line between the driver and its Ray workers: it hears their events, and they learn when it has gone."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Thread
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rec_dist.core.progress import Message, Progress

_TICK_SECONDS = 0.5
_SILENCE_SECONDS = 30  # after which a worker takes the driver for dead


@dataclass(frozen=True)
class Running:
    """The workers have begun, or have all gone."""

    now: bool


Event = Progress | Message | Running


class _Hub:
    """An actor of the driver's, which Ray ends with it."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._closed = asyncio.Event()

    async def put(self, event: Event) -> None:
        self._events.put_nowait(event)

    async def take(self) -> list[Event] | None:
        """The next event, if one comes within a tick. None once there will be no more."""
        if self._closed.is_set() and self._events.empty():
            return None
        with suppress(TimeoutError):
            return [await asyncio.wait_for(self._events.get(), _TICK_SECONDS)]
        return []

    async def close(self) -> None:
        self._closed.set()

    async def stays_open(self) -> bool:
        """For a tick."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), _TICK_SECONDS)
        return not self._closed.is_set()


@dataclass(frozen=True)
class Channel:
    hub: Any

    def send(self, event: Event) -> None:
        self.hub.put.remote(event)

    def tether(self, each_tick: Callable[[], None]) -> None:
        """End this process as soon as the driver has gone: by then, another job may be writing to the run."""

        def watch() -> None:
            with suppress(ray.exceptions.RayError):
                while ray.get(self.hub.stays_open.remote(), timeout=_SILENCE_SECONDS):
                    each_tick()
            os._exit(1)

        Thread(target=watch, daemon=True).start()


@contextmanager
def open_channel(receive: Callable[[list[Event]], None]) -> Iterator[Channel]:
    """A thread calls `receive` with the events that have come, at least once a tick."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    hub = ray.remote(num_cpus=0, scheduling_strategy=here)(_Hub).remote()

    def relay() -> None:
        with suppress(ray.exceptions.RayError):
            while (events := ray.get(hub.take.remote())) is not None:
                receive(events)

    thread = Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield Channel(hub)
    finally:
        hub.close.remote()
        thread.join(_SILENCE_SECONDS)
        ray.kill(hub)
