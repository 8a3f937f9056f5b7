"""Does training see the future of the held-out rows?"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rec_dist.core.findings import MAX_EXAMPLES, Finding
from rec_dist.core.schema import Source
from rec_dist.preparation.cells import Floats


class Timed(NamedTuple):
    """Some rows, one or more."""

    times: Floats
    describe: Callable[[int], str]  # the one at this index


def check_times(
    training: Iterable[Timed], held_out: Iterable[Timed], source: Source, remedy: str, noun: str = "rows"
) -> Iterator[Finding]:
    """Equal times are no leak: neither row is later."""
    earliest = min(held_out, key=lambda part: part.times.min())
    start = float(earliest.times.min())
    first = f"{earliest.describe(int(earliest.times.argmin()))} at {source.time_text(start)}"
    count, total = 0, 0
    examples: list[str] = []
    for times, describe in training:
        late = np.flatnonzero(times > start)
        count, total = count + len(late), total + len(times)
        for row in late[: MAX_EXAMPLES - len(examples)]:
            examples.append(f"{describe(row)} at {source.time_text(times[row])}")
    if count:
        summary = f"{count:,} of {total:,} training {noun} are later than the first held-out one, {first}"
        yield Finding(kind="time", count=count, summary=summary, examples=tuple(examples), remedy=remedy)
