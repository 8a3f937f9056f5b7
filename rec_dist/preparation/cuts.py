"""Splitting by time: where validation and test start, and the gap that is kept clear before each."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import ArrayLike, NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import SPLITS, Source
from rec_dist.preparation.cells import BadCellError, Floats
from rec_dist.preparation.dates import as_row_times
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.settings import SplitSettings
from rec_dist.preparation.splits import LEFT_OUT, Splits, split_at, time_cuts

_MICROSECONDS = {"s": 1e6, "m": 60e6, "h": 3600e6, "d": 86_400e6, "w": 604_800e6}


class TimeCuts(NamedTuple):
    starts: Floats  # of validation and test; infinite if there is none
    gap: float

    @classmethod
    def choose(cls, times: Floats, settings: SplitSettings, source: Source, instead: str = "random") -> Self:
        """At the `cuts`, or else by the `ratios` of these `times`, which may be a sample. `source` spells times."""
        gap = _duration(settings.gap, source) if settings.gap else 0.0
        if not settings.cuts:
            return cls(time_cuts(times, settings.ratios, instead), gap)
        try:
            cuts = as_row_times(pa.array(settings.cuts), source, ".").tolist()
        except BadCellError as error:
            raise UserError(f"setting cuts: {error}") from None
        if cuts != sorted(set(cuts)):
            raise UserError(f"setting cuts: {settings.cuts[0]} must come before {settings.cuts[1]}")
        test = cuts[-1] if settings.ratios[2] else np.inf
        return cls(np.array([cuts[0] if settings.ratios[1] else test, test]), gap)

    def split(self, first: Floats, last: Floats | None = None) -> Splits:
        """Of rows at these times, or of sessions that last so long. What meets a cut or its gap is `LEFT_OUT`."""
        splits = split_at(self.starts, first)
        splits[split_at(self.starts - self.gap, first if last is None else last) > splits] = LEFT_OUT
        return splits


class SessionSpans:
    """The first and last time of each session, by its code. Rows of code 0 have no session, and count alone."""

    def __init__(self, codes: int, parts: Iterable[tuple[Codes, Floats]]) -> None:
        """From the sessions and times of all rows, in any `parts`."""
        self._first, self._last = np.full(codes, np.inf), np.full(codes, -np.inf)
        for sessions, times in parts:
            _widen(self._first, self._last, sessions, times)

    def of(self, sessions: Codes, times: Floats) -> tuple[Floats, Floats]:
        """What `TimeCuts.split` takes, for each of these rows."""
        alone = sessions == 0
        return np.where(alone, times, self._first[sessions]), np.where(alone, times, self._last[sessions])


def session_spans(times: Floats, sessions: Codes | None) -> tuple[Floats, Floats]:
    """What `TimeCuts.split` takes, for rows that are all at hand, to keep any `sessions` whole."""
    if sessions is None:
        return times, times
    return SessionSpans(sessions.max(initial=0) + 1, [(sessions, times)]).of(sessions, times)


def review_cuts(
    rows: NDArray[np.integer], times: ArrayLike, settings: SplitSettings, source: Source, what: str, report: Report
) -> None:
    """Refuse a split by time that leaves too few `rows` in a split, and say how many of `what` it leaves out."""
    period = " to ".join(map(source.time_text, (np.min(times), np.max(times))))
    if settings.split == "time-session" and not settings.gap and 2 * (lost := sum(rows[LEFT_OUT:])) > sum(rows):
        raise UserError(
            f"{lost:,} of {sum(rows):,} rows are in sessions that last past a cut, and would be left out: pass "
            "--split time or --split session, and name a column of users with --group"
        )
    for name, count, share in zip(SPLITS, rows, settings.ratios, strict=False):
        if share and not count:
            causes = ["other cuts" if settings.cuts else "other ratios", *["a shorter gap"] * bool(settings.gap)]
            causes += ["--split time, if sessions last long"] * (settings.split == "time-session")
            raise UserError(f"no {name} rows are left of those from {period}: try {' or '.join(causes)}")
    if rows[LEFT_OUT]:
        reasons = [f"they lie within {settings.gap} before a cut"] * bool(settings.gap)
        reasons += ["their session lasts past a cut"] * (settings.split == "time-session")
        report(Message(f"left out {rows[LEFT_OUT]:,} of {sum(rows):,} {what}: {', or '.join(reasons)}"))


def _duration(text: str, source: Source) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", text.strip())
    if not match or source.numeric_time == bool(match[2]):
        dates = "the times are dates, so expected a duration such as 45s, 30m, 12h, 2d or 1w"
        numbers = "the times are plain numbers, so expected one too (--date-format s or ms makes dates of them)"
        raise UserError(f"setting gap={text}: {numbers if source.numeric_time else dates}")
    return float(match[1]) * _MICROSECONDS.get(match[2], 1)


@njit(nogil=True, cache=True)
def _widen(first: Floats, last: Floats, sessions: Codes, times: Floats) -> None:
    for row, session in enumerate(sessions):
        first[session], last[session] = min(first[session], times[row]), max(last[session], times[row])
