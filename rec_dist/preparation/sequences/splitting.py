"""The splits that pay no heed to whose history an interaction is in: at random, by time and by session."""

import numpy as np

from rec_dist.core.progress import Message, Report
from rec_dist.data.histories import Ints
from rec_dist.preparation.cuts import SessionSpans, TimeCuts, check_filled, why_left_out
from rec_dist.preparation.keys import mixed
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.settings import LogSettings
from rec_dist.preparation.splits import LEFT_OUT, Splits, position_cuts, shuffled_positions, split_at, split_whole


def split_rows(log: Log, rows: Ints | slice, settings: LogSettings, report: Report) -> Splits:
    """The split of each of these `rows`, or `LEFT_OUT`."""
    if settings.by_time:
        return _by_time(log, rows, settings, report)
    if settings.split == "session":
        return _by_session(log, rows, settings)
    count = len(log.times[rows])
    return split_at(position_cuts(count, settings.ratios), shuffled_positions(0, count, count, settings.seed))


def _by_time(log: Log, rows: Ints | slice, settings: LogSettings, report: Report) -> Splits:
    assert log.clock
    times = first = last = log.times[rows]
    if settings.split == "time-session":
        assert log.sessions is not None
        spans = SessionSpans(len(log.session_counter.keys))
        spans.add(log.sessions[rows], times)
        first, last = spans.of(log.sessions[rows], times)
    splits = TimeCuts.choose(first, settings, log.clock, settings.untimed_split).split(first, last)
    counts = np.bincount(splits, minlength=LEFT_OUT + 1)
    check_filled(counts, settings, " to ".join(map(log.clock.time_text, (times.min(), times.max()))))
    if counts[LEFT_OUT]:
        report(Message(f"left out {counts[LEFT_OUT]:,} of {len(splits):,} interactions: {why_left_out(settings)}"))
    return splits


def _by_session(log: Log, rows: Ints | slice, settings: LogSettings) -> Splits:
    """A row without a session counts as one of its own."""
    assert log.sessions is not None
    sessions, keys = log.sessions[rows].copy(), log.session_counter.keys
    alone = np.flatnonzero(sessions == 0)
    sessions[alone], keys = len(keys) + np.arange(len(alone)), np.append(keys, mixed(alone))
    sizes = np.bincount(sessions, minlength=len(keys))
    return split_whole(keys, sizes, settings.ratios, settings.seed, "session")[sessions]
