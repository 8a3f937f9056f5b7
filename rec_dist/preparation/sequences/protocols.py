"""From a log to histories: which users and items stay, their ids, and where each history is cut."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import SPLITS, Field
from rec_dist.data.histories import Histories, Ints
from rec_dist.preparation.admission import Admission, caps_by_table
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.settings import SequenceSettings
from rec_dist.preparation.sequences.splitting import split_rows
from rec_dist.preparation.sequences.timeline import Timeline
from rec_dist.preparation.splits import LEFT_OUT, TEST, TRAIN, VALID, Splits, shuffled_positions, split_at
from rec_dist.preparation.waiting import Waiting

_HELD_OUT_ITEMS = {"last": (2, 1), "no-valid": (1, 1)}


class Behaviour(NamedTuple):
    histories: Histories
    users: pa.Array  # the raw id of each history
    items: Vocabulary
    timeline: Timeline = Timeline()
    left_out: int = 0  # held-out interactions that filtering dropped
    waiting: Waiting = Waiting()  # items
    counted_until: float | None = None


def apply_protocol(
    log: Log, origins: Splits, settings: SequenceSettings, earlier: Earlier | None, report: Report
) -> Behaviour:
    """Keep the items with `min_count` interactions, then the users with as many on those.

    The published splits come after that. The others come first, and only training's interactions count.
    """
    splits, least = origins.copy(), settings.min_count
    if not settings.is_published:
        main = slice(np.count_nonzero(origins == TRAIN))
        splits[main] = split_rows(log, main, settings, report)
    items, item_ids, waiting, until = _admitted_items(log, splits == TRAIN, settings, earlier, report)
    users, user_ids = _frequent(log.user_counter, log.users, (splits == TRAIN) & (item_ids > 0), least)
    user_ids[item_ids == 0] = 0
    if not len(names := users.values):
        counted = "interactions" if settings.is_published else "training interactions"
        if earlier and not earlier.extend:
            raise UserError(f"no user has {least} {counted} with items that {earlier.folder} knows: add --extend")
        raise UserError(f"no user has {least} {counted} with items that have {least}: lower --min-count")
    dropped = np.bincount(splits[user_ids == 0], minlength=LEFT_OUT)[:LEFT_OUT]
    left_out = int(dropped[VALID:].sum())
    if dropped.any():
        held_out = "" if settings.is_published else f" in training; {left_out:,} of them are held out"
        limited = settings.max_ids or (earlier and not earlier.extend)
        reason = f"their item {'has no id, or their' if limited else 'or'} user has fewer than {least}{held_out}"
        report(Message(f"left out {dropped.sum():,} of {len(user_ids):,} interactions: {reason}"))
    for split in (VALID, TEST):
        if dropped[split] and dropped[split] == np.count_nonzero(splits == split):
            report(Message(f"warning: that leaves {SPLITS[split]} empty; to evaluate new users, use --split user"))
    user_ids[splits == LEFT_OUT] = 0
    if settings.split == "user":
        places = shuffled_positions(0, len(names), len(names), settings.seed)
        names, user_ids = names.take(np.argsort(places)), np.append(0, places + 1).astype(np.int32)[user_ids]
        cuts = np.floor(np.round(np.cumsum(settings.ratios)[:2] * len(names) / sum(settings.ratios), 6))
        by_user = split_at(cuts, np.arange(-1, len(names)))
        if earlier:
            _keep_splits(by_user[1:], names, earlier, settings.ratios)
        splits = by_user[user_ids]
    histories, rows = gather_histories(user_ids, item_ids, log.times, splits, len(names))
    if settings.split in _HELD_OUT_ITEMS:
        ends = (np.maximum(histories.lengths - count, 0).astype(np.int32) for count in _HELD_OUT_ITEMS[settings.split])
        histories = Histories(histories.items, histories.starts, *ends)
    return Behaviour(histories, names, items, Timeline.of(log, rows), left_out, waiting, until)


def gather_histories(users: Codes, items: Codes, times: Floats, splits: Splits, count: int) -> tuple[Histories, Ints]:
    """By split and then by time, and the row of each. Equal times keep the order of the rows.

    Users count from 1, and the rows of user 0 are left out.
    """
    rows, starts = _by_part_and_time(users, times, splits, count)
    ends = ((starts[split :: TEST + 1] - starts[: -1 : TEST + 1]).astype(np.int32) for split in (VALID, TEST))
    return Histories(items[rows], starts[:: TEST + 1].copy(), *ends), rows


def _admitted_items(
    log: Log, counted: NDArray[np.bool_], settings: SequenceSettings, earlier: Earlier | None, report: Report
) -> tuple[Vocabulary, Codes, Waiting, float | None]:
    """The items, each row's id or 0, the items that have none yet, and the time up to which those are counted."""
    caps = caps_by_table(settings.max_ids, [Field(name="item", kind="category")])
    admission, counter = Admission(settings.min_count, caps, settings.max_waiting, earlier), log.item_counter
    counter.count(log.items[counted])
    gate, unseen_before = admission.gate("item"), None
    until = earlier.schema.sequences.counted_until if earlier and earlier.schema.sequences else None
    if log.clock and until is not None:  # histories reach back into the earlier data's time
        unseen_before = np.bincount(log.items[counted & (log.times > until)], minlength=len(counter.keys))[1:]
    values, keys, waiting, turned_away = gate.admit([gate.sieve.sift(counter.counted(), unseen_before)])
    admission.report_full("item", turned_away, report)
    if log.clock and not gate.closed:
        until = float(log.times.max(where=counted, initial=-np.inf if until is None else until))
    return Vocabulary(values), (counter.final_ids(keys) % (len(keys) + 1))[log.items], waiting, until


def _keep_splits(splits: Splits, users: pa.Array, earlier: Earlier, ratios: tuple[float, ...]) -> None:
    """Or a run that goes on from the earlier data's would be tested on users that it has trained on."""
    before, ids = Histories.load(earlier.folder, earlier.schema), Vocabulary(earlier.values("user")).known_ids(users)
    kept = np.select([before.valid_from > 0, before.test_from > 0], [TRAIN, VALID], TEST)[ids[ids > 0] - 1]
    splits[ids > 0] = np.where(np.take(ratios, kept) > 0, kept, TRAIN)


def _frequent(counter: ValueCounter, codes: Codes, counted: NDArray[np.bool_], least: int) -> tuple[Vocabulary, Codes]:
    """The values that are counted often enough, and each row's id, or 0 if its value is not among them."""
    counter.count(codes[counted])
    vocabulary, ids = counter.choose(least)
    ids[ids == vocabulary.size - 1] = 0
    return vocabulary, ids[codes]


@njit(nogil=True, cache=True)
def _by_part_and_time(users: Codes, times: Floats, splits: Splits, count: int) -> tuple[Ints, Ints]:
    """The rows in order, and where each user's part of each split starts."""
    starts = np.zeros((TEST + 1) * count + 1, np.int64)
    for row, user in enumerate(users):
        if user:
            starts[(TEST + 1) * (user - 1) + splits[row] + 1] += 1
    starts = np.cumsum(starts)
    order, free = np.empty(starts[-1], np.int64), starts.copy()
    for row, user in enumerate(users):
        if user:
            part = (TEST + 1) * (user - 1) + splits[row]
            order[free[part]] = row
            free[part] += 1
    for part in range(len(starts) - 1):
        rows = order[starts[part] : starts[part + 1]]
        if len(rows) > 1:
            for at, row in enumerate(rows[np.argsort(times[rows], kind="mergesort")]):
                rows[at] = row
    return order, starts
