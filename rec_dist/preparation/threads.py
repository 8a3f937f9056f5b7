from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from rec_dist.core.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8  # each holds a block or a shard in memory


def usual_threads() -> int:
    return min(usable_cores(), MAX_THREADS)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Results in order. Unlike `Executor.map`, it takes only a few items ahead."""
    threads = threads or usual_threads()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
