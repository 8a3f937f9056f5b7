"""Preparing on Ray: an actor for each rank, and stand-ins through which all can call the objects that it holds."""

import inspect
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, cast
from uuid import uuid4

import ray
from ray.exceptions import RayError, RayTaskError

from rec_dist.core.errors import UserError
from rec_dist.core.machine import keep_heap
from rec_dist.core.progress import Message, Report
from rec_dist.preparation.crews import Crew, Thing
from rec_dist.preparation.threads import MAX_THREADS

_MOST_USUAL_RANKS = 64
_START_SECONDS, _CLEAN_UP_SECONDS = 600, 60
_held: dict[str, Any] = {}  # in an actor's process, its objects by their tokens


class _Host:
    def __init__(self, variables: Mapping[str, str], folder: Path | None) -> None:
        os.environ.update(variables)
        keep_heap()
        self._scratch = Path(mkdtemp(prefix="rec-dist-", dir=folder))

    def scratch(self) -> Path:
        return self._scratch

    def make(self, token: str, kind: Callable[..., Any], *arguments: Any) -> None:
        _held[token] = kind(*arguments)

    def call(self, token: str, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(_held[token], *arguments)

    def stream(self, token: str, method: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        yield from method(_held[token], *arguments)

    def clean_up(self) -> None:
        # After another rank's failure, threads here may still be adding files.
        shutil.rmtree(self._scratch.rename(self._scratch.with_suffix(".done")))


class _StandIn:
    """For an object in an actor. Within that very actor, it calls the object directly."""

    def __init__(self, host: Any, token: str, kind: Callable[..., Any]) -> None:
        self._host, self._token, self._kind = host, token, kind

    def __reduce__(self) -> tuple[Any, ...]:
        return _StandIn, (self._host, self._token, self._kind)

    def __getattr__(self, name: str) -> Any:
        if self._token in _held:
            return getattr(_held[self._token], name)
        member = getattr(self._kind, name)
        if isinstance(member, property):
            return self._call(getattr, name)
        if inspect.isgeneratorfunction(member):
            return partial(self._host.stream.remote, self._token, member)
        return partial(self._call, member)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return _result(self._host.call.remote(self._token, method, *arguments))


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, UserError | OSError | MemoryError):  # these speak for themselves
            raise error.cause from None
        raise
    except RayError as error:
        raise ConnectionError(f"a worker was lost, and nothing was written: {error}") from None


@dataclass(frozen=True)
class _RayCrew:
    hosts: Sequence[Any]
    scratch: Sequence[Path]
    elsewhere: bool
    threads = 2  # one works while the other waits for a peer or the store

    def place(self, rank: int, kind: Callable[..., Thing], *arguments: Any) -> Thing:
        token = uuid4().hex
        _result(self.hosts[rank].make.remote(token, kind, *arguments))
        return cast(Thing, _StandIn(self.hosts[rank], token, kind))

    def merged(self, streams: Sequence[Iterator[Thing]]) -> Iterator[Thing]:
        running: list[Any] = list(streams)
        while running:
            [ready], others = ray.wait(running)
            reference = next(ready, None)
            running = [*others, ready] if reference else others
            if reference:
                yield _result(reference)


@contextmanager
def ray_crew(
    size: int | None, variables: Mapping[str, str], folder: Path | None, on_cluster: bool, report: Report
) -> Iterator[Crew]:
    """Of `size` ranks with a CPU each, or else of the cluster's free CPUs."""
    size = size or max(1, min(_MOST_USUAL_RANKS, int(ray.available_resources().get("CPU", 0))))
    report(Message(f"starting {size} Ray workers"))
    # A call may wait for another, so there must be a thread for all that the ranks can have under way at once.
    host = ray.remote(num_cpus=1, max_concurrency=(size + 1) * MAX_THREADS, scheduling_strategy="SPREAD")(_Host)
    hosts: list[Any] = [host.remote(variables, None if on_cluster else folder) for _ in range(size)]
    answers = [host.scratch.remote() for host in hosts]
    try:
        if waiting := ray.wait(answers, num_returns=size, timeout=_START_SECONDS)[1]:
            raise UserError(f"--workers {size}: in {_START_SECONDS} s, the cluster had no CPU free for {len(waiting)}")
        yield _RayCrew(hosts, [_result(answer) for answer in answers], on_cluster)
    finally:
        started = ray.wait(answers, num_returns=size, timeout=0)[0]
        cleaning = [host.clean_up.remote() for host, answer in zip(hosts, answers, strict=True) if answer in started]
        if cleaning:
            ray.wait(cleaning, num_returns=len(cleaning), timeout=_CLEAN_UP_SECONDS)
        for actor in hosts:
            ray.kill(actor)
