"""The audit of a click log."""

from collections.abc import Iterator, Sequence
from functools import partial

from rec_dist.auditing.duplicates import check_duplicates
from rec_dist.auditing.histories import check_histories
from rec_dist.auditing.sessions import check_sessions
from rec_dist.auditing.shifts import click_rate_drift, unseen_ids
from rec_dist.auditing.stored import HELD_OUT, TRAINING, StoredLog
from rec_dist.auditing.targets import check_targets
from rec_dist.auditing.times import Timed, check_times
from rec_dist.core.findings import Finding, Note
from rec_dist.core.schema import ROW, SESSION, SPLITS, TIME, Schema
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns, check_shards


def audit_clicks(folder: Location, schema: Schema) -> Iterator[Finding | Note]:
    check_shards(folder, schema, SPLITS)
    log = StoredLog(folder, schema)
    if not log.rows(HELD_OUT):
        yield Note(kind="unchecked", summary="no rows are held out, so there is nothing to check")
        return
    how = "all the files together" if schema.given_splits else "again"
    respected = ["time"] * schema.source.timed + ["session"] * bool(schema.sessions)
    remedy = f"prepare {how} with --split {'-'.join(respected)}"
    if schema.source.timed:
        yield from check_times(_timed(log, TRAINING), _timed(log, HELD_OUT), schema.source, remedy)
    if schema.sessions:
        training, held_out = (
            (part[SESSION] for _, part in log.provenance(side, SESSION)) for side in (TRAINING, HELD_OUT)
        )
        yield from check_sessions(training, held_out, folder, schema.sessions, remedy)
    yield from check_duplicates(log)
    yield from check_targets(log)
    yield from check_histories(log)
    yield from unseen_ids(log)
    yield from click_rate_drift(schema)
    for name in ("time", "session"):
        if name not in respected:
            yield Note(kind="unchecked", summary=f"{name}s were not checked, as the data was prepared without --{name}")


def _timed(log: StoredLog, splits: Sequence[str]) -> Iterator[Timed]:
    def describe(split: str, columns: Columns, row: int) -> str:
        return log.place(split, columns[ROW][row])

    return (Timed(part[TIME], partial(describe, split, part)) for split, part in log.provenance(splits, TIME, ROW))
