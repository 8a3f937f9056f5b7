"""Are held-out rows copies of training rows? Where distinct rows are few, different events look the same too."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.stored import TRAINING, Part, StoredLog
from rec_dist.core.findings import MAX_EXAMPLES, Finding, Note
from rec_dist.core.schema import FINGERPRINT, ROW
from rec_dist.data.shards import RowGroup
from rec_dist.preparation.keys import ABSENT, KeyIndex, Keys

MOST_ROWS = 1 << 20  # of more held-out rows, a range of fingerprints is looked at that holds about so many
_LEAST_SHARE = 0.001  # fewer copies cannot move a metric
_MARGIN = 2  # on the estimates of chance
_LEAST_OPPOSITE = 10  # twins, to show that some traffic really repeats
_FALSE_ALARMS = 1e-4
_EXAMPLE_FIELDS = 4
_REMEDY = "remove the repeated rows from the input, or split by the time or session that they share"

Ints = NDArray[np.int64]


def check_duplicates(log: StoredLog, earlier: Sequence[str], later: Sequence[str]) -> Iterator[Finding | Note]:
    total = log.rows(later)
    twins = _Twins(log, earlier, later)
    same, opposite = (twins.held_out.sum(0, where=among) for among in (twins.seen, twins.seen[:, ::-1]))  # by label
    copies, looked_at = int(same.sum()), int(twins.held_out.sum())
    if not copies:
        return
    count, sides = (
        round(copies * total / looked_at),
        ("held-out", "training") if earlier == TRAINING else ("test", "validation"),
    )
    summary = (
        f"{'about ' * (looked_at < total)}{count:,} of {total:,} {sides[0]} rows are identical to a {sides[1]} row"
    )
    expected = _by_chance(log, earlier, looked_at, same, opposite)
    if not _is_beyond(copies, expected):
        yield Note(kind="repeats", summary=f"{summary}, which few distinct rows explain", values={"rows": count})
    elif copies - expected < _LEAST_SHARE * looked_at:
        yield Note(kind="repeats", summary=f"{summary}, too few to matter", values={"rows": count})
    else:
        summary += f", where chance would explain {round(expected * total / looked_at):,}"
        examples = tuple(islice(twins.examples(), MAX_EXAMPLES))
        yield Finding(kind="duplicate", count=count, summary=summary, examples=examples, remedy=_REMEDY)


def _by_chance(log: StoredLog, earlier: Sequence[str], rows: int, same: Ints, opposite: Ints) -> float:
    """A generous estimate of how many of these `rows` would have a twin if none were a copy.

    One goes by how varied the columns are. The other goes by the twins of `opposite` label, which cannot be copies.
    Traffic that really repeats, as robots' does, may click far less than the rest, and so has fewer of those.
    """
    by_columns = -rows * math.expm1(-_MARGIN * log.rows(earlier) * (log.schema.repeat_chance or 0))
    overall = (sum(log.schema.splits[name].clicks for name in earlier) + 1) / (log.rows(earlier) + 2)
    among_twins = (same[1] + opposite[1] + 1) / (same.sum() + opposite.sum() + 2)
    rate = overall if opposite.sum() < _LEAST_OPPOSITE else min(overall, among_twins)
    disagreeing = 2 * rate * (1 - rate)
    return float(max(by_columns, _MARGIN * opposite.sum() * (1 - disagreeing) / disagreeing))


def _is_beyond(count: int, expected: float) -> bool:
    """By Chernoff's bound on the tail of a Poisson count."""
    return count > expected and (expected / count * math.exp(1 - expected / count)) ** count < _FALSE_ALARMS


class _Twins:
    """For each fingerprint of the `later` splits, or of a range of them, and each label, who has such rows."""

    def __init__(self, log: StoredLog, earlier: Sequence[str], later: Sequence[str]) -> None:
        self._log, self._earlier, self._later = log, earlier, later
        self._limit, self._index = np.uint64(min(1, MOST_ROWS / log.rows(later)) * 2**63), KeyIndex()
        self.held_out = np.zeros((min(log.rows(later), 2 * MOST_ROWS) + 1, 2), np.int64)
        self.seen = np.zeros(self.held_out.shape, bool)
        for part in log.provenance(later, FINGERPRINT):
            _, keys, labels = self._sampled(part)
            np.add.at(self.held_out.ravel(), 2 * self._index.add(keys)[0] + labels, 1)
        for part in log.provenance(earlier, FINGERPRINT):
            self.seen.ravel()[self._matches(part)[1]] = True

    def examples(self) -> Iterator[str]:
        schema = self._log.schema
        fields = [field for field in schema.fields if field.kind == "category" and not (field.multi or field.hashed)]
        fields = sorted(fields, key=lambda field: -field.size)[:_EXAMPLE_FIELDS]
        for place, group, row, cell in self._rows_in(self._later, self.seen):
            twin = np.zeros_like(self.seen)
            twin.ravel()[cell] = True
            columns = group.read(schema, [field.name for field in fields]) if fields else {}
            values = ", ".join(f"{f.name}={self._log.raw_value(f, columns[f.name][row])}" for f in fields)
            yield f"{place} repeats {next(self._rows_in(self._earlier, twin))[0]}" + f": {values}" * bool(values)

    def _rows_in(self, splits: Sequence[str], wanted: NDArray[np.bool_]) -> Iterator[tuple[str, RowGroup, int, int]]:
        for part in self._log.provenance(splits, FINGERPRINT, ROW):
            rows, cells = self._matches(part)
            for n in np.flatnonzero(wanted.ravel()[cells]):
                yield self._log.place(part.split, part.columns[ROW][rows[n]]), part.group, rows[n], cells[n]

    def _matches(self, part: Part) -> tuple[Ints, Ints]:
        """The rows that have a held-out fingerprint, and the cell of each in the flattened tables."""
        rows, keys, labels = self._sampled(part)
        codes = self._index.find(keys)
        found = np.flatnonzero(codes != ABSENT)
        return rows[found], 2 * codes[found] + labels[found]

    def _sampled(self, part: Part) -> tuple[Ints, Keys, Ints]:
        prints = part.columns[FINGERPRINT]
        keys = prints.view(np.uint64) >> np.uint64(1)
        rows = np.flatnonzero(keys < self._limit)
        return rows, keys[rows], prints[rows] & 1
