"""Held-out targets whose history gives them away: it holds a copy of the event, or later ones."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.auditing.interactions import Interactions
from rec_dist.core.findings import Finding, Note
from rec_dist.core.schema import SPLITS
from rec_dist.data.entries import runs
from rec_dist.data.histories import Ints
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.splits import Splits

_DEVIATIONS = 4  # by which copies must exceed what chance explains
_DROP_COPIES = "drop the repeated rows; if they are different events, give finer times that tell them apart"


class _Targets(NamedTuple):
    """Each one's history is up to three runs, one from each split, and each in order of time."""

    positions: Ints
    bounds: Ints  # [targets, 4]: where its runs start, and where the last ends

    @classmethod
    def of(cls, log: Interactions) -> Self:
        histories, protocol = log.histories, log.rules.protocol
        starts, positions, ends = histories.starts[:-1], [], []
        for split in SPLITS[1:]:
            firsts, counts = histories.targets(split, protocol, by_user=log.rules.split == "user")
            positions.append(runs(starts + firsts, counts))
            ends.append(positions[-1] if protocol == "din" else np.repeat(starts + firsts, counts))
        cuts = np.stack([starts, starts + histories.valid_from, starts + histories.test_from, histories.starts[1:]], 1)
        joined = np.concatenate(positions)
        return cls(joined, np.minimum(cuts[log.owners[joined]], np.concatenate(ends)[:, None]))


def leaking_histories(log: Interactions, times: Floats) -> Iterator[Finding | Note]:
    """An earlier interaction with the same item is no leak. Only one at the same time is a copy."""
    targets, chance = _Targets.of(log), _repeat_chance(log, times)
    positions, total = targets.positions, len(targets.positions)
    copies, later, rivals = _search(times, log.items, log.parts, *targets)
    across = (copies >= 0) & (log.parts[copies] < log.parts[positions])
    if _beyond_chance(across, chance * rivals[0]):
        count = int(np.count_nonzero(across))
        yield Finding(
            kind="duplicate",
            count=count,
            summary=f"{count:,} of {total:,} held-out interactions have their user, item and time in an earlier split",
            examples=log.pairs(positions[across], "repeats", copies[across]),
            remedy=_DROP_COPIES,
        )
    copied, late = copies >= 0, later >= 0
    if copied.any() and not _beyond_chance(copied, chance * rivals.sum()):
        count, copied = int(np.count_nonzero(copied)), np.zeros_like(copied)
        summary = f"{count:,} held-out interactions repeat an item at the same time, no more than at other times"
        yield Note(kind="repeats", summary=summary, values={"count": count})
    if (leaking := copied | late).any():
        causes = {"a copy of the target": copied, "later events": late}
        listed = " and ".join(f"{what} ({np.count_nonzero(rows):,})" for what, rows in causes.items() if rows.any())
        yield Finding(
            kind="target",
            count=int(np.count_nonzero(leaking)),
            summary=f"{np.count_nonzero(leaking):,} of {total:,} held-out targets have in their history {listed}",
            examples=log.pairs(positions[leaking], "follows", np.where(copied, copies, later)[leaking]),
            remedy="; ".join([log.time_remedy] * bool(late.any()) + [_DROP_COPIES] * bool(copied.any())),
        )


def _repeat_chance(log: Interactions, times: Floats) -> float:
    """How often a user's next interaction, at another time, is with the same item."""
    apart = (log.owners[1:] == log.owners[:-1]) & (times[1:] != times[:-1])
    return float(np.count_nonzero(apart & (log.items[1:] == log.items[:-1])) / (np.count_nonzero(apart) or 1))


def _beyond_chance(found: NDArray[np.bool_], expected: float) -> bool:
    return bool(np.count_nonzero(found) > expected + _DEVIATIONS * expected**0.5)


@njit(nogil=True, cache=True)
def _search(times: Floats, items: Codes, parts: Splits, positions: Ints, bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """In each target's history, the position of its first copy and that of a later event, or -1.

    Also how many events at a target's very time all the histories hold: from earlier splits, and from its own.
    """
    copies, later, rivals = np.full(len(positions), -1), np.full(len(positions), -1), np.zeros(2, np.int64)
    for target, position in enumerate(positions):
        time = times[position]
        for run in range(bounds.shape[1] - 1):
            start, stop = bounds[target, run], bounds[target, run + 1]
            if start < stop and times[stop - 1] > time:
                later[target] = stop - 1
            other = start + np.searchsorted(times[start:stop], time)
            while other < stop and times[other] == time:
                rivals[int(parts[position] == run)] += 1
                if copies[target] < 0 and items[other] == items[position]:
                    copies[target] = other
                other += 1
    return copies, later, rivals
