"""Are held-out rows copies of training rows? Where distinct rows are few, different events look the same too."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.stored import HELD_OUT, TRAINING, StoredLog
from rec_dist.core.findings import MAX_EXAMPLES, Finding, Note
from rec_dist.core.schema import FINGERPRINT, ROW
from rec_dist.data.shards import RowGroup
from rec_dist.preparation.keys import ABSENT, KeyIndex, Keys

MOST_ROWS = 1 << 20  # of more held-out rows, a range of fingerprints is looked at that holds about so many
_LEAST_SHARE = 0.001  # fewer copies cannot move a metric
_MARGIN = 2  # on the estimates of chance
_FALSE_ALARMS = 1e-4
_EXAMPLE_FIELDS = 4
_REMEDY = "remove the repeated rows from the input, or split by the time or session that they share"


def check_duplicates(log: StoredLog) -> Iterator[Finding | Note]:
    total = log.rows(HELD_OUT)
    twins = _Twins(log, min(1, MOST_ROWS / total))
    same, opposite, looked_at = (
        int(twins.held_out[among].sum()) for among in (twins.trained, twins.trained[:, ::-1], ...)
    )
    if not same:
        return
    count = round(same * total / looked_at)
    summary = f"{'about ' * (looked_at < total)}{count:,} of {total:,} held-out rows are identical to a training row"
    expected = _by_chance(log, looked_at, opposite)
    if not _is_beyond(same, expected):
        yield Note(kind="repeats", summary=f"{summary}, which few distinct rows explain", values={"rows": count})
    elif same - expected < _LEAST_SHARE * looked_at:
        yield Note(kind="repeats", summary=f"{summary}, too few to matter", values={"rows": count})
    else:
        summary += f", where chance would explain {round(expected * total / looked_at):,}"
        examples = tuple(islice(twins.examples(), MAX_EXAMPLES))
        yield Finding(kind="duplicate", count=count, summary=summary, examples=examples, remedy=_REMEDY)


def _by_chance(log: StoredLog, rows: int, opposite: int) -> float:
    """A generous estimate of how many of these `rows` would have a twin if none were a copy.

    One goes by how varied the columns are. The other goes by the twins of `opposite` label, which cannot be copies.
    """
    training = log.schema.splits["train"]
    by_columns = -rows * math.expm1(-_MARGIN * training.rows * (log.schema.repeat_chance or 0))
    rate = (training.clicks + 1) / (training.rows + 2)
    disagreeing = 2 * rate * (1 - rate)
    return max(by_columns, _MARGIN * opposite * (1 - disagreeing) / disagreeing)


def _is_beyond(count: int, expected: float) -> bool:
    """By Chernoff's bound on the tail of a Poisson count."""
    return count > expected and (expected / count * math.exp(1 - expected / count)) ** count < _FALSE_ALARMS


class _Twins:
    """For each held-out fingerprint in the lowest `share` of their range, and each label, who has such rows."""

    def __init__(self, log: StoredLog, share: float) -> None:
        self._log, self._limit, self._index = log, np.uint64(share * 2**63), KeyIndex()
        self.held_out = np.zeros((min(log.rows(HELD_OUT), 2 * MOST_ROWS) + 1, 2), np.int64)
        self.trained = np.zeros(self.held_out.shape, bool)
        for _, group in log.groups(HELD_OUT):
            _, keys, labels = self._sampled(group)
            np.add.at(self.held_out.ravel(), 2 * self._index.add(keys)[0] + labels, 1)
        for _, group in log.groups(TRAINING):
            self.trained.ravel()[self._matches(group)[1]] = True

    def examples(self) -> Iterator[str]:
        schema = self._log.schema
        fields = [field for field in schema.fields if field.kind == "category" and not (field.multi or field.hashed)]
        fields = sorted(fields, key=lambda field: -field.size)[:_EXAMPLE_FIELDS]
        for split, group, row, cell in self._rows_in(HELD_OUT, self.trained):
            twin = np.zeros_like(self.trained)
            twin.ravel()[cell] = True
            places = (self._place(*found[:3]) for found in ((split, group, row), next(self._rows_in(TRAINING, twin))))
            columns = group.read(schema, [field.name for field in fields]) if fields else {}
            values = ", ".join(f"{f.name}={self._log.raw_value(f, columns[f.name][row])}" for f in fields)
            yield " repeats ".join(places) + f": {values}" * bool(values)

    def _rows_in(self, splits: Sequence[str], wanted: NDArray[np.bool_]) -> Iterator[tuple[str, RowGroup, int, int]]:
        for split, group in self._log.groups(splits):
            rows, cells = self._matches(group)
            yield from ((split, group, rows[n], cells[n]) for n in np.flatnonzero(wanted.ravel()[cells]))

    def _place(self, split: str, group: RowGroup, row: int) -> str:
        return self._log.place(split, group.provenance(self._log.schema, [ROW])[ROW][row])

    def _matches(self, group: RowGroup) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The group's rows that have a held-out fingerprint, and the cell of each in the flattened tables."""
        rows, keys, labels = self._sampled(group)
        codes = self._index.find(keys)
        found = np.flatnonzero(codes != ABSENT)
        return rows[found], 2 * codes[found] + labels[found]

    def _sampled(self, group: RowGroup) -> tuple[NDArray[np.int64], Keys, NDArray[np.int64]]:
        prints = group.provenance(self._log.schema, [FINGERPRINT])[FINGERPRINT]
        keys = prints.view(np.uint64) >> np.uint64(1)
        rows = np.flatnonzero(keys < self._limit)
        return rows, keys[rows], prints[rows] & 1
