"""Which values get ids: those of any earlier data, then the frequent ones, as far as there is room."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Field
from rec_dist.core.settings import refuse_unknown
from rec_dist.preparation.counting import Counted, added_up, in_part
from rec_dist.preparation.earlier import NO_VALUES, Earlier
from rec_dist.preparation.keys import ABSENT, Codes, KeyIndex, Keys, keys_of
from rec_dist.preparation.settings import ALL_FIELDS
from rec_dist.preparation.waiting import Waiting

Sifted = tuple[Counted, Waiting]
"""The new values that are frequent enough, and the others."""


@dataclass(frozen=True)
class Sieve:
    """For a table's values, or for one part of them."""

    min_count: int
    most_waiting: int
    known: Keys
    waiting: Waiting

    def part(self, part: int, parts: int) -> "Sieve":
        if parts == 1:
            return self
        known, waiting = (in_part(keys, part, parts) for keys in (self.known, self.waiting.keys))
        return replace(self, known=self.known[known], waiting=self.waiting.take(waiting))

    def sift(self, counted: Counted, unseen_before: NDArray[np.integer] | None = None) -> Sifted:
        """If the rows may repeat earlier ones, `unseen_before` are the counts of those that do not."""
        new, totals, absent = counted.counts > 0, counted.counts, self.waiting
        if len(self.known):
            new &= _places(counted.keys, self.known) == ABSENT
        if len(absent.keys):
            places = np.where(new, _places(counted.keys, absent.keys), ABSENT)
            carried = np.where(places == ABSENT, 0, absent.counts[places])
            totals = np.maximum(totals, carried + (totals if unseen_before is None else unseen_before))
            absent = absent.take(np.delete(np.arange(len(absent.keys)), places[places != ABSENT])).aged()
        frequent, rare = (np.flatnonzero(new & test) for test in (totals >= self.min_count, totals < self.min_count))
        waiting = Waiting.joined([Waiting.fresh(counted.keys[rare], totals[rare]), absent])
        return counted._replace(counts=totals).take(frequent), waiting.bounded(self.most_waiting)


class Admitted(NamedTuple):
    values: pa.Array
    keys: Keys
    waiting: Waiting
    turned_away: int = 0  # frequent values that found no room


@dataclass(frozen=True)
class Gate:
    """One table's."""

    known: pa.Array
    sieve: Sieve
    room: int | None  # for new values
    closed: bool  # to new values, which then are not counted either

    def admit(self, parts: Sequence[Sifted]) -> Admitted:
        sieve = self.sieve
        if self.closed:
            return Admitted(self.known, sieve.known, sieve.waiting)
        ranked = added_up([frequent for frequent, _ in parts]).ranked()
        values, keys = ranked.values[: self.room], ranked.keys[: self.room]
        others = Waiting.fresh(ranked.keys[len(keys) :], ranked.counts[len(keys) :])
        waiting = Waiting.joined([others, *(rare for _, rare in parts)]).bounded(sieve.most_waiting)
        values = pa.concat_arrays([self.known.cast(values.type), values])
        return Admitted(values, np.concatenate([sieve.known, keys]), waiting, len(others.keys))


@dataclass(frozen=True)
class Admission:
    min_count: int
    caps: Mapping[str, int]  # by table
    most_waiting: int
    earlier: Earlier | None

    def gate(self, table: str) -> Gate:
        earlier = self.earlier
        known, waiting = (earlier.values(table), earlier.waiting(table)) if earlier else (NO_VALUES, Waiting())
        room = max(0, self.caps[table] - len(known)) if table in self.caps else None
        sieve = Sieve(self.min_count, self.most_waiting, keys_of(known), waiting)
        return Gate(known, sieve, room, closed=bool(earlier and not earlier.extend))

    def report_full(self, table: str, turned_away: int, report: Report) -> None:
        if turned_away:
            report(Message(f"{table} is full at max_ids={self.caps[table]}: {turned_away:,} more values get no id"))


def caps_by_table(max_ids: Mapping[str, int], fields: Sequence[Field]) -> dict[str, int]:
    tables = {f.name: f.table for f in fields if f.has_vocabulary and f.kind == "category" and f.part is None}
    refuse_unknown(max_ids.keys() - {ALL_FIELDS}, tables, "field with a vocabulary in max_ids")
    usual = dict.fromkeys(tables.values(), max_ids[ALL_FIELDS]) if ALL_FIELDS in max_ids else {}
    return usual | {tables[name]: cap for name, cap in max_ids.items() if name != ALL_FIELDS}


def _places(keys: Keys, among: Keys) -> Codes:
    """Where each of the keys is among the distinct others, or `ABSENT`."""
    index = KeyIndex()
    index.add(among)
    return np.maximum(index.find(keys) - 1, ABSENT)
