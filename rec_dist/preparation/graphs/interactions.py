"""From a log to each user's distinct items, split, with ids that nothing held out can change."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.data.histories import Histories, Ints
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.earlier import Earlier, report_unknown
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.graphs.numbering import ordered_vocabulary
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.keys import Codes, draw_below
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.protocols import Behaviour, gather_histories
from rec_dist.preparation.sequences.splitting import split_rows
from rec_dist.preparation.sequences.timeline import Timeline
from rec_dist.preparation.splits import LEFT_OUT, TEST, TRAIN, VALID, Splits, split_at

_DRAWS = 1 << 52


def split_interactions(
    log: Log, origins: Splits, settings: GraphSettings, earlier: Earlier | None, report: Report
) -> Behaviour:
    """Of the repeats of a pair within one origin, the earliest stays."""
    rows = _distinct_rows(log, origins)
    splits, main = origins[rows], rows[origins[rows] == TRAIN]
    if settings.split == "random":
        splits[splits == TRAIN] = _split_each_user(log, main, settings.ratios, settings.seed)
        if earlier:
            drawn = np.flatnonzero((origins[rows] == TRAIN) & (splits != TRAIN))
            splits[drawn[_in_earlier_training(log, rows[drawn], earlier, report)]] = TRAIN
    else:
        splits[splits == TRAIN] = split_rows(log, main, settings, report)
    rows, splits = rows[splits != LEFT_OUT], splits[splits != LEFT_OUT]
    if VALID in origins:
        _check_validation(log, rows, splits)
    user_names, users = _numbered(log.user_counter, log.users[rows], splits, "user", earlier)
    item_names, items = _numbered(log.item_counter, log.items[rows], splits, "item", earlier)
    report_unknown((users > 0) & (items > 0), "interactions", report)
    users[items == 0] = 0
    by_item = np.argsort(items, kind="stable")  # so that the order of the rows leaves no trace
    users, items, splits, rows = users[by_item], items[by_item], splits[by_item], rows[by_item]
    histories, order = gather_histories(users, items, log.times[rows], splits, len(user_names.values))
    return Behaviour(histories, user_names.values, item_names, Timeline.of(log, rows[order]))


def _pairs(log: Log) -> Ints:
    """Each row's user and item, as one number."""
    return log.users * np.int64(len(log.item_counter.keys)) + log.items


def _distinct_rows(log: Log, origins: Splits) -> Ints:
    pairs = _pairs(log) * (TEST + 1) + origins
    by_time = np.argsort(log.times, kind="stable")
    return np.sort(by_time[np.unique(pairs[by_time], return_index=True)[1]])


def _check_validation(log: Log, rows: Ints, splits: Splits) -> None:
    """Or training would fail at its first validation, with nothing saved."""
    pairs = _pairs(log)[rows]
    if VALID in splits and np.isin(pairs[splits == VALID], pairs[splits == TRAIN]).all():
        raise UserError(
            "every validation interaction is in training too, so none is left to predict: "
            "take them out of training, or leave out the validation file"
        )


def _split_each_user(log: Log, rows: Ints, ratios: Sequence[float], seed: int) -> Splits:
    """A user's split follows from the seed and that user's raw ids alone, and leaves an item or more for training."""
    users, item_keys = log.users[rows], log.item_counter.keys[log.items[rows]]
    seeded = log.user_counter.keys[users] ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    order = np.argsort(draw_below(_DRAWS, seeded, item_keys))
    order, counts = order[np.argsort(users[order], kind="stable")], np.bincount(users)
    ranks = np.empty(len(users), np.int64)
    ranks[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    # Rounding at random keeps the shares true where users have few items.
    rounding = (draw_below(_DRAWS, seeded, np.zeros_like(seeded)) + 0.5) / _DRAWS
    shares = (ranks + rounding) / counts[users]
    return np.where(ranks == 0, TRAIN, split_at(np.cumsum(ratios)[:2] / sum(ratios), shares)).astype(np.uint8)


def _in_earlier_training(log: Log, rows: Ints, earlier: Earlier, report: Report) -> NDArray[np.bool_]:
    """A run that goes on from the earlier data's must not be tested on these."""
    users = Vocabulary(earlier.values("user")).ids(log.user_counter.keys)[log.users[rows]]
    items = Vocabulary(earlier.values("item")).ids(log.item_counter.keys)[log.items[rows]]
    trained = Histories.load(earlier.folder, earlier.schema).times_in_training(users, items) > 0
    if count := np.count_nonzero(trained):
        report(Message(f"{count:,} of {len(rows):,} interactions to hold out stay in training, as in {earlier.folder}"))
    return trained


def _numbered(
    counter: ValueCounter, codes: Codes, splits: Splits, name: str, earlier: Earlier | None
) -> tuple[Vocabulary, Codes]:
    """Those in training come first, then those first seen in validation, and then those only in test."""
    first = np.full(len(counter.keys), LEFT_OUT, np.uint8)
    np.minimum.at(first, codes, splits)
    vocabulary, ids = ordered_vocabulary(counter, name, earlier, first)
    return vocabulary, ids[codes]
