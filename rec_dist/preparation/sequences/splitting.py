"""The splits that pay no heed to whose history an interaction is in: at random, by time and by session."""

import numpy as np

from rec_dist.core.progress import Report
from rec_dist.data.histories import Ints
from rec_dist.preparation.cuts import TimeCuts, review_cuts, session_spans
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
    times, whole = log.times[rows], log.sessions if settings.split == "time-session" else None
    first, last = session_spans(times, None if whole is None else whole[rows])
    splits = TimeCuts.choose(first, settings, log.clock, settings.untimed_split).split(first, last)
    review_cuts(np.bincount(splits, minlength=LEFT_OUT + 1), times, settings, log.clock, "interactions", report)
    return splits


def _by_session(log: Log, rows: Ints | slice, settings: LogSettings) -> Splits:
    """A row without a session counts as one of its own."""
    assert log.sessions is not None
    sessions, keys = log.sessions[rows].copy(), log.session_counter.keys
    alone = np.flatnonzero(sessions == 0)
    sessions[alone], keys = len(keys) + np.arange(len(alone)), np.append(keys, mixed(alone))
    sizes = np.bincount(sessions, minlength=len(keys))
    return split_whole(keys, sizes, settings.ratios, settings.seed, "session")[sessions]
