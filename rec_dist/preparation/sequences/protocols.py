"""From a log to histories: which users and items stay, their ids, and where each history is cut."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.data.histories import Histories, Ints
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.settings import SequenceSettings
from rec_dist.preparation.splits import TEST, TRAIN, VALID, Splits, shuffled_positions, split_at, time_cuts

_HELD_OUT_ITEMS = {"last": (2, 1), "no-valid": (1, 1)}


class Behaviour(NamedTuple):
    histories: Histories
    users: pa.Array  # the raw id of each history
    items: Vocabulary


def apply_protocol(log: Log, settings: SequenceSettings, report: Report) -> Behaviour:
    """Keep the items with `min_count` interactions, then the users with as many on those. By time, only training's."""
    by_time, least = settings.split == "time", settings.min_count
    splits = np.zeros(len(log.times), np.uint8)
    if by_time:
        splits = split_at(time_cuts(log.times, settings.ratios, instead="last"), log.times)
    items, item_ids = _frequent(log.item_counter, log.items, splits == TRAIN, least)
    users, user_ids = _frequent(log.user_counter, log.users, (splits == TRAIN) & (item_ids > 0), least)
    user_ids[item_ids == 0] = 0
    if not len(names := users.values):
        counted = "training interactions" if by_time else "interactions"
        raise UserError(f"no user has {least} {counted} with items that have {least}: lower --min-count")
    if dropped := np.count_nonzero(user_ids == 0):
        held_out = f" in training; {np.count_nonzero(splits[user_ids == 0]):,} of them are held out" * by_time
        reason = f"their item or user has fewer than {least}{held_out}"
        report(Message(f"left out {dropped:,} of {len(user_ids):,} interactions: {reason}"))
    if settings.split == "user":
        places = shuffled_positions(0, len(names), len(names), settings.seed)
        names, user_ids = names.take(np.argsort(places)), np.append(0, places + 1).astype(np.int32)[user_ids]
        cuts = np.floor(np.round(np.cumsum(settings.ratios)[:2] * len(names) / sum(settings.ratios), 6))
        splits = split_at(cuts, np.arange(-1, len(names)))[user_ids]
    histories = gather_histories(user_ids, item_ids, log.times, splits, len(names))
    if settings.split in _HELD_OUT_ITEMS:
        ends = (np.maximum(histories.lengths - count, 0).astype(np.int32) for count in _HELD_OUT_ITEMS[settings.split])
        histories = Histories(histories.items, histories.starts, *ends)
    return Behaviour(histories, names, items)


def gather_histories(users: Codes, items: Codes, times: Floats, splits: Splits, count: int) -> Histories:
    """Users count from 1, and the rows of user 0 are left out. Equal times keep the order of the rows."""
    order, starts, sizes = _by_user_and_time(users, times, splits, count)
    return Histories(items[order], starts, sizes[TRAIN], sizes[TRAIN] + sizes[VALID])


def _frequent(counter: ValueCounter, codes: Codes, counted: NDArray[np.bool_], least: int) -> tuple[Vocabulary, Codes]:
    """The values that are counted often enough, and each row's id, or 0 if its value is not among them."""
    counter.count(codes[counted])
    vocabulary, ids = counter.choose(least)
    ids[ids == vocabulary.size - 1] = 0
    return vocabulary, ids[codes]


@njit(nogil=True, cache=True)
def _by_user_and_time(users: Codes, times: Floats, splits: Splits, count: int) -> tuple[Ints, Ints, Codes]:
    """The rows in order, where each user's start, and how many each user has in each split."""
    sizes, starts = np.zeros((TEST + 1, count), np.int32), np.zeros(count + 1, np.int64)
    for row, user in enumerate(users):
        if user:
            sizes[splits[row], user - 1] += 1
            starts[user] += 1
    starts = np.cumsum(starts)
    order, free = np.empty(starts[-1], np.int64), starts.copy()
    for row, user in enumerate(users):
        if user:
            order[free[user - 1]] = row
            free[user - 1] += 1
    for user in range(count):
        rows = order[starts[user] : starts[user + 1]]
        for at, row in enumerate(rows[np.argsort(times[rows], kind="mergesort")]):
            rows[at] = row
    return order, starts, sizes
