"""The same rows twice over, as they were split and without the leaks, to measure what those are worth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from rec_dist.auditing.stored import StoredLog
from rec_dist.core.errors import UserError
from rec_dist.core.findings import Audit
from rec_dist.core.schema import FINGERPRINT, LABEL, MISSING_ID, SESSION, SPLITS, TIME, Schema, Split
from rec_dist.data.entries import as_lists, entries_of
from rec_dist.data.shards import GROUP_ROWS, Columns, blank_row, joined, taken, write_shard
from rec_dist.data.vocabularies import copy_vocabularies
from rec_dist.preparation.cuts import TimeCuts, session_spans
from rec_dist.preparation.keys import Keys, mixed
from rec_dist.preparation.splits import LEFT_OUT, TEST, TRAIN, VALID, Splits, split_whole, time_cuts

MOST_ROWS = 1 << 19


def write_both_splits(log: StoredLog, audit: Audit, leaking: Path, clean: Path) -> None:
    """Make two prepared folders."""
    rows, splits = _sample(log)
    _write(log, rows, splits, leaking)
    _write(log, _without_fields(log.schema, rows, audit), _clean_splits(rows, splits, audit), clean)


def _units(rows: Columns) -> Keys:
    """A key that the rows of a session have in common, and so have copies."""
    sessions = rows.get(SESSION, MISSING_ID)
    return mixed(np.where(sessions == MISSING_ID, rows[FINGERPRINT], sessions))


def _sample(log: StoredLog) -> tuple[Columns, Splits]:
    limit = min(1, MOST_ROWS / log.rows(SPLITS)) * 2.0**64
    parts, splits = [], []
    for split, group, origin in log.provenance(SPLITS, FINGERPRINT, TIME, SESSION):
        rows = np.flatnonzero(_units(origin) <= limit)
        parts.append(taken(group.read(log.schema) | origin, rows))
        splits.append(np.full(len(rows), SPLITS.index(split), np.uint8))
    return joined(parts), np.concatenate(splits)


def _clean_splits(rows: Columns, splits: Splits, audit: Audit) -> Splits:
    """With the same shares as before."""
    ratios = np.bincount(splits, minlength=len(SPLITS)).tolist()
    if {"time", "session"} & set(audit.kinds):
        splits = _by_time(rows, ratios) if TIME in rows else _by_session(rows, ratios)
    if "duplicate" in audit.kinds:
        copies = (splits != TRAIN) & np.isin(rows[FINGERPRINT], rows[FINGERPRINT][splits == TRAIN])
        copies |= (splits == TEST) & np.isin(rows[FINGERPRINT], rows[FINGERPRINT][splits == VALID])
        splits = np.where(copies, np.uint8(LEFT_OUT), splits)
    for name, before, after in zip(SPLITS, ratios, np.bincount(splits, minlength=len(SPLITS)), strict=False):
        if before and not after:
            raise UserError(f"--measure: without the leaks ({', '.join(audit.kinds)}), no {name} rows are left")
    return splits


def _by_time(rows: Columns, ratios: list[int]) -> Splits:
    return TimeCuts(time_cuts(rows[TIME], ratios), gap=0).split(*session_spans(rows[TIME], rows.get(SESSION)))


def _by_session(rows: Columns, ratios: list[int]) -> Splits:
    keys, sessions, sizes = np.unique(_units(rows), return_inverse=True, return_counts=True)
    return split_whole(keys, sizes, ratios, 0, "session")[sessions]


def _without_fields(schema: Schema, rows: Columns, audit: Audit) -> Columns:
    """Blank the fields at fault. Histories line up, so one takes the others with it."""
    faulty = [field for field in schema.fields if field.name in {finding.field for finding in audit.findings}]
    faulty += schema.histories * any(field.history for field in faulty)
    names = {name for field in faulty for name in (field.name, field.values_column)}
    blank = {name: column for name, column in blank_row(schema).items() if name in names}
    return rows | taken(blank, np.zeros(len(rows[LABEL]), np.int64))


def _write(log: StoredLog, rows: Columns, splits: Splits, folder: Path) -> None:
    schema = log.schema
    rows = rows | dict(_as_if_prepared(schema, rows, splits))
    folder.mkdir()
    copy_vocabularies(log.folder, folder, schema.fields)
    written = {}
    for index, name in enumerate(SPLITS):
        members = np.random.default_rng(0).permutation(np.flatnonzero(splits == index))
        groups = [taken(rows, members[at : at + GROUP_ROWS]) for at in range(0, len(members), GROUP_ROWS)]
        shards = (write_shard(folder, f"{name}/0.parquet", schema.fields, groups, schema.weighted),) if groups else ()
        written[name] = Split(clicks=int(rows[LABEL][members].sum()), group_rows=GROUP_ROWS, shards=shards)
    schema.model_copy(update={"splits": written}).save(folder)


def _as_if_prepared(schema: Schema, rows: Columns, splits: Splits) -> Iterator[tuple[str, pa.Array]]:
    """The columns of ids, in which those that are rare in the new training rows share the id for unseen values."""
    fields = [field for field in schema.fields if field.has_vocabulary]
    entries = {field: entries_of(field, rows) for field in fields}
    counts = {field.table: np.zeros(field.size, np.int64) for field in fields}
    for field, listed in entries.items():
        counts[field.table] += np.bincount(listed.ids[splits[listed.rows] == TRAIN], minlength=field.size)
    for field, listed in entries.items():
        rare = counts[field.table][listed.ids] < (schema.prepared_with or {}).get("min_count", 1)
        ids = np.where(rare & (listed.ids != MISSING_ID), np.int32(field.size - 1), listed.ids)
        yield field.name, as_lists(listed.lengths, ids) if field.multi else ids
