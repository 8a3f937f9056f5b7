"""The audit of a click log."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from rec_dist.auditing.duplicates import check_duplicates
from rec_dist.auditing.histories import check_histories
from rec_dist.auditing.sessions import check_sessions
from rec_dist.auditing.shifts import click_rate_drift, unseen_ids
from rec_dist.auditing.stored import HELD_OUT, TESTING, TRAINING, VALIDATION, Part, StoredLog
from rec_dist.auditing.targets import check_targets
from rec_dist.auditing.times import Timed, check_times
from rec_dist.core.findings import Finding, Note
from rec_dist.core.schema import ROW, SESSION, SPLITS, TIME, Schema
from rec_dist.core.storage import Location
from rec_dist.data.shards import check_shards

_OVERLAPS = {
    "time": "{:,} validation rows are later than the first test row",
    "session": "{:,} sessions are in both validation and test",
}


def audit_clicks(folder: Location, schema: Schema) -> Iterator[Finding | Note]:
    check_shards(folder, schema, SPLITS)
    log = StoredLog(folder, schema)
    if not log.rows(HELD_OUT):
        yield Note(kind="unchecked", summary="no rows are held out, so there is nothing to check")
        return
    how = "all the files together" if schema.given_splits else "again"
    respected = ["time"] * schema.source.timed + ["session"] * bool(schema.sessions)
    remedy = f"prepare {how} with --split {'-'.join(respected)}"
    sides: list[tuple[Sequence[str], Sequence[str]]] = [(TRAINING, HELD_OUT)]
    if schema.given_splits and log.rows(VALIDATION) and log.rows(TESTING):  # our own splits part all three alike
        sides.append((VALIDATION, TESTING))
    found = set()
    for earlier, later in sides:
        for result in chain(_overlaps(log, earlier, later, remedy), check_duplicates(log, earlier, later)):
            if result.kind not in found:
                found.add(result.kind)
                yield _tolerated(result) if earlier == VALIDATION and result.kind in _OVERLAPS else result
    yield from check_targets(log)
    yield from check_histories(log)
    yield from unseen_ids(log)
    yield from click_rate_drift(schema)
    dates = [field.raw_column for field in schema.fields if field.part == "hour"]
    for name in ("time", "session"):
        if name not in respected:
            hint = f" (dates are in {', '.join(dates)})" * bool(dates and name == "time")
            summary = f"{name}s were not checked, as the data was prepared without --{name}{hint}"
            yield Note(kind="unchecked", summary=summary)


def _overlaps(log: StoredLog, earlier: Sequence[str], later: Sequence[str], remedy: str) -> Iterator[Finding]:
    schema = log.schema
    before, after = ([period for name in side if (period := schema.splits[name].period)] for side in (earlier, later))
    if before and max(last for _, last in before) > min(first for first, _ in after):
        yield from check_times(_timed(log, earlier), _timed(log, later), schema.source, remedy)
    if schema.sessions:
        seen, held_out = (
            (part.columns[SESSION] for part in log.provenance(side, SESSION)) for side in (earlier, later)
        )
        yield from check_sessions(seen, held_out, log.folder, schema.sessions, remedy)


def _tolerated(overlap: Finding | Note) -> Note:
    """Validation only picks the checkpoint, and is often drawn from the same days as the test."""
    assert isinstance(overlap, Finding)
    return Note(kind="overlap", summary=_OVERLAPS[overlap.kind].format(overlap.count), values={"count": overlap.count})


def _timed(log: StoredLog, splits: Sequence[str]) -> Iterator[Timed]:
    def describe(part: Part, row: int) -> str:
        return log.place(part.split, part.columns[ROW][row])

    return (Timed(part.columns[TIME], partial(describe, part)) for part in log.provenance(splits, TIME, ROW))
