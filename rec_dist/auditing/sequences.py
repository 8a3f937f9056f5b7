"""The audit of users' interactions, as histories or as a graph."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.graphs import held_out_edges, repeated_pairs
from rec_dist.auditing.interactions import Interactions
from rec_dist.auditing.sessions import check_sessions
from rec_dist.auditing.times import Timed, check_times
from rec_dist.auditing.user_histories import leaking_histories
from rec_dist.core.findings import Finding, Note
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.splits import TRAIN

_PER_USER_SPLITS = ("last", "user")
_OVERLAP = (
    "by design, the split `{split}` has no cut in time: {train:.1%} of training is later than the first held-out "
    "interaction, and {held_out:.1%} of those are earlier than training's last"
)


def audit_sequences(folder: Location, schema: Schema) -> Iterator[Finding | Note]:
    log = Interactions(folder, schema)
    if not log.parts.any():
        return
    if log.times is None:
        summary = "no times were read, so training may hold interactions later than held-out ones"
        yield Note(kind="unchecked", summary=summary)
    else:
        yield from _time_overlap(log, log.times)
    if log.rules.session and log.sessions is not None:
        sides = [log.sessions[log.parts == TRAIN]], [log.sessions[log.parts != TRAIN]]
        remedy = log.remedy("session" if log.times is None else "time-session")
        yield from check_sessions(*sides, folder, log.rules.session, remedy, "interactions")
    if schema.graph:
        yield from repeated_pairs(log)
        yield from held_out_edges(log)
    elif log.times is not None:
        yield from leaking_histories(log, log.times)
    yield _unseen(log)


def _time_overlap(log: Interactions, times: Floats) -> Iterator[Finding | Note]:
    def side(among: NDArray[np.bool_]) -> Timed:
        return Timed(times[among], lambda index: log.name(np.flatnonzero(among)[index]))

    training, held_out = side(log.parts == TRAIN), side(log.parts != TRAIN)
    for finding in check_times([training], [held_out], log.schema.source, log.time_remedy, "interactions"):
        if log.rules.split in _PER_USER_SPLITS:
            # One early row can put all of training after it, so the second share says how deep the overlap is.
            early = float(np.mean(held_out.times < training.times.max()))
            shares = {"train": finding.count / len(training.times), "held_out": early}
            yield Note(kind="overlap", summary=_OVERLAP.format(split=log.schema.split_name, **shares), values=shares)
        else:
            yield finding


def _unseen(log: Interactions) -> Note:
    training, rates = log.parts == TRAIN, {}
    for name, ids in (("user", log.owners), ("item", log.items)):
        seen = np.zeros(ids.max() + 1, bool)
        seen[ids[training]] = True
        rates[name] = float(np.mean(~seen[ids[~training]]))
    summary = "training lacks the user of {user:.1%} of held-out interactions, and the item of {item:.1%}"
    if left_out := log.rules.left_out:  # and so all the others are seen
        rates = {"left_out": left_out / (left_out + np.count_nonzero(~training))}
        summary = "{left_out:.1%} of held-out interactions were left out, as their user or item is new or rare"
    return Note(kind="unseen", summary=summary.format(**rates), values=rates)
