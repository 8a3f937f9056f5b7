"""Does a history column hold its row's own click, or later ones?

An earlier click on the same item looks just like that, so no one row is a leak. What tells is that nearly all are so.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.stored import StoredLog
from rec_dist.auditing.targets import LEAST_ROWS
from rec_dist.core.findings import MAX_EXAMPLES, Finding, Note
from rec_dist.core.schema import GROUP, LABEL, MISSING_ID, ROW, SESSION, SPLITS, TIME, Field
from rec_dist.data.entries import entries_of
from rec_dist.data.shards import Columns, joined, taken
from rec_dist.preparation.keys import mixed

_SPLIT = "__split__"
_MOST_ROWS = 1 << 16
_NEARLY_ALL, _MOST = 0.95, 0.5
_REMEDY = "build each row's history from the events before that row alone"

Mask = NDArray[np.bool_]


def check_histories(log: StoredLog) -> Iterator[Finding | Note]:
    schema = log.schema
    if not schema.histories:
        return
    user = GROUP if schema.source.group else SESSION if schema.source.session else None
    rows = _whole_users(log, user) if user and schema.source.timed else None
    if rows is None:
        summary = "histories were not searched for later clicks: that needs --time, and the user as --group"
        yield Note(kind="unchecked", summary=summary)
    for history in schema.histories:
        candidate = next(f for f in schema.fields if f.table == history.table and not f.multi)
        findings = list(_own_clicks(log, history, candidate))
        yield from findings or (_later_clicks(log, history, candidate, rows) if rows else [])


def _own_clicks(log: StoredLog, history: Field, candidate: Field) -> Iterator[Finding]:
    rows = log.training_sample
    ids, entries = rows[candidate.name], entries_of(history, rows)
    known, clicked = _known(candidate, ids), rows[LABEL] > 0
    if (known & clicked).sum() < LEAST_ROWS:
        return
    last = np.where(entries.lengths > 0, np.append(MISSING_ID, entries.ids)[np.cumsum(entries.lengths)], MISSING_ID)
    holds, ends = _holds(history, rows, ids), last == ids
    # Where ids are few, any history holds any of them: hence the second half of each test.
    only_clicks = _share(holds, known & clicked) >= _NEARLY_ALL and _share(holds, known & ~clicked) <= _MOST
    every_row = _share(ends, known & clicked) >= _NEARLY_ALL and _share(np.roll(last, 1) == ids, known) <= _MOST
    if only_clicks or every_row:
        leaking = ids[holds & known & clicked]
        summary = f"{history.name} holds the row's own {candidate.name} for {len(leaking):,} of"
        summary += (
            f" {(known & clicked).sum():,} sampled clicks, and {_share(holds, known & ~clicked):.0%} of other rows"
        )
        values = islice(dict.fromkeys(leaking), MAX_EXAMPLES)
        examples = tuple(f"a click on {log.raw_value(candidate, value)}" for value in values)
        yield _finding(history, len(leaking), summary, examples)


def _later_clicks(log: StoredLog, history: Field, candidate: Field, rows: Columns) -> Iterator[Finding]:
    """Was a clicked item in the history of the user's row before, and not in the click's own? Then it is no repeat."""
    new_user = np.append(True, rows[GROUP][1:] != rows[GROUP][:-1])
    new_time = new_user | np.append(True, rows[TIME][1:] != rows[TIME][:-1])
    run_start = np.maximum.accumulate(np.where(new_time, np.arange(len(new_time)), 0))
    clicks = np.flatnonzero(~new_user[run_start] & (rows[LABEL] > 0) & _known(candidate, rows[candidate.name]))
    own, before = taken(rows, clicks), taken(rows, run_start[clicks] - 1)
    ids = own[candidate.name]
    foretold = np.flatnonzero(_holds(history, before, ids) & ~_holds(history, own, ids))
    if len(foretold) >= max(LEAST_ROWS, _MOST * len(clicks)):
        summary = f"{history.name} holds later events: {len(foretold):,} of {len(clicks):,} sampled clicks"
        summary += " are already in the history of the user's row before"
        examples = tuple(
            f"{log.place(SPLITS[before[_SPLIT][n]], before[ROW][n])} lists {log.raw_value(candidate, ids[n])},"
            f" which is clicked in {log.place(SPLITS[own[_SPLIT][n]], own[ROW][n])}"
            for n in foretold[:MAX_EXAMPLES]
        )
        yield _finding(history, len(foretold), summary, examples)


def _whole_users(log: StoredLog, user: str) -> Columns | None:
    """All rows of some users, by user and then time. The user is under `GROUP`."""
    schema, limit = log.schema, min(1, _MOST_ROWS / log.rows(SPLITS)) * 2.0**64
    tables = {history.table for history in schema.histories}
    names = [LABEL, *(field.name for field in schema.fields if field.table in tables)]
    parts, room = [], 2 * _MOST_ROWS  # one user may have any number of rows
    for split, group, origin in log.provenance(SPLITS, user, TIME, ROW):
        if len(rows := np.flatnonzero((origin[user] != 0) & (mixed(origin[user]) <= limit))[:room]):
            columns = group.read(schema, names) | origin | {GROUP: origin[user]}
            parts.append(taken(columns | {_SPLIT: np.full(group.rows, SPLITS.index(split))}, rows))
            room -= len(rows)
    if not parts:
        return None
    columns = joined(parts)
    return taken(columns, np.lexsort((columns[TIME], columns[GROUP])))


def _holds(history: Field, rows: Columns, ids: NDArray[np.int32]) -> Mask:
    entries = entries_of(history, rows)
    return np.bincount(entries.rows[entries.ids == ids[entries.rows]], minlength=len(ids)) > 0


def _known(field: Field, ids: NDArray[np.int32]) -> Mask:
    """Rare values share an id, and cannot be told apart."""
    return np.asarray((ids != MISSING_ID) & (field.hashed | (ids != field.size - 1)))


def _share(met: Mask, among: Mask) -> float:
    return float((met & among).sum() / max(1, among.sum()))


def _finding(history: Field, count: int, summary: str, examples: tuple[str, ...]) -> Finding:
    return Finding(kind="target", field=history.name, count=count, summary=summary, examples=examples, remedy=_REMEDY)
