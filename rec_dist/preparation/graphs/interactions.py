"""From a log to each user's distinct items, split, with ids that nothing held out can change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.data.histories import Ints
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.graphs.knowledge import coded_values, in_order
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.keys import Codes, Keys, draw_below, keys_of
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.protocols import Behaviour, gather_histories
from rec_dist.preparation.splits import TEST, TRAIN, Splits, split_at, time_cuts

_DRAWS = 1 << 31


def split_interactions(log: Log, origins: Splits, settings: GraphSettings) -> Behaviour:
    """Of the repeats of a pair within one origin, the earliest stays."""
    (user_names, user_places), (item_names, item_places) = map(coded_values, (log.user_counter, log.item_counter))
    rows = _distinct_rows(log, origins)
    users, items, splits = user_places[log.users[rows]], item_places[log.items[rows]], origins[rows]
    free = splits == TRAIN
    if settings.split == "time":
        times = log.times[rows][free]
        splits[free] = split_at(time_cuts(times, settings.ratios), times)
    else:
        keys = keys_of(user_names)[users[free] - 1], keys_of(item_names)[items[free] - 1]
        splits[free] = _split_each_user(users[free], *keys, settings.ratios, settings.seed)
    (user_ids, users), (item_ids, items) = _numbered(user_names, users, splits), _numbered(item_names, items, splits)
    order = np.argsort(items, kind="stable")  # so that the order of the rows leaves no trace
    times = log.times[rows[order]]
    histories = gather_histories(users[order], items[order], times, splits[order], len(user_ids.values))
    return Behaviour(histories, user_ids.values, item_ids)


def _distinct_rows(log: Log, origins: Splits) -> Ints:
    pairs = (log.users * (np.int64(log.items.max(initial=0)) + 1) + log.items) * (TEST + 1) + origins
    by_time = np.argsort(log.times, kind="stable")
    return by_time[np.unique(pairs[by_time], return_index=True)[1]]


def _split_each_user(users: Codes, user_keys: Keys, item_keys: Keys, ratios: Sequence[float], seed: int) -> Splits:
    """A user's split follows from the seed and that user's raw ids alone, and leaves an item or more for training."""
    seeded = user_keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    order, counts = np.argsort(users * np.int64(_DRAWS) + draw_below(_DRAWS, seeded, item_keys)), np.bincount(users)
    ranks = np.empty(len(users), np.int64)
    ranks[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    # Rounding at random keeps the shares true where users have few items.
    rounding = (draw_below(_DRAWS, seeded, np.zeros_like(seeded)) + 0.5) / _DRAWS
    shares = (ranks + rounding) / counts[users]
    return np.where(ranks == 0, TRAIN, split_at(np.cumsum(ratios)[:2] / sum(ratios), shares)).astype(np.uint8)


def _numbered(names: pa.Array, places: Codes, splits: Splits) -> tuple[Vocabulary, Codes]:
    """Those in training come first, then those first seen in validation, and then the rest."""
    first: NDArray[np.uint8] = np.full(len(names), TEST, np.uint8)
    np.minimum.at(first, places - 1, splits)
    return in_order(names, places, first)
