"""Histories, their vocabularies and their schema, written to DATA."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rec_dist.core.errors import UserError
from rec_dist.core.schema import SPLITS, Field, Schema, Sequences, Source, Split
from rec_dist.core.storage import Location
from rec_dist.data.histories import Ints, save_categories
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.fitting import with_vocabulary
from rec_dist.preparation.keys import Codes, Keys, keys_of, mix
from rec_dist.preparation.sequences.categories import Categories
from rec_dist.preparation.sequences.protocols import Behaviour
from rec_dist.preparation.sequences.settings import HistorySettings
from rec_dist.preparation.splits import Splits


def store_field(folder: Location, name: str, values: pa.Array, earlier: Earlier | None = None) -> Field:
    """With `earlier`, the values start with those that the field has there."""
    return with_vocabulary((earlier and earlier.field(name)) or Field(name=name, kind="category"), values, folder)


def store_behaviour(
    folder: Location, behaviour: Behaviour, categories: Categories, settings: HistorySettings, earlier: Earlier | None
) -> Schema:
    histories, items, separator = behaviour.histories, behaviour.items.values, settings.separator
    splits, timeline = _splits(behaviour, settings), behaviour.timeline
    if not splits["train"].rows:
        needs = "an interaction that is" if settings.protocol == "kgat" else "two interactions that are"
        raise UserError(f"no training sample is left: one needs a user with {needs} not held out")
    if settings.protocol == "din":
        _check_negatives(behaviour)
    if settings.protocol != "kgat" and len(unclear := items.filter(pc.match_substring(items, separator))):
        raise UserError(f"item {unclear[0]} holds {separator!r}, which parts a history to score: set --separator")
    item = store_field(folder, "item", items, earlier)
    waiting = behaviour.waiting.save(folder, item)
    as_history = {"name": "history", "multi": True, "history": True, "shares": "item", "separator": separator}
    return Schema(
        fields=(item, item.model_copy(update=as_history)),
        splits=splits,
        source=Source(format="table", numeric_time=timeline.numeric_time),
        sequences=Sequences(
            user=store_field(folder, "user", behaviour.users),
            category=store_field(folder, "category", categories.names, earlier) if len(categories.names) else None,
            session=None if timeline.session_names is None else store_field(folder, "session", timeline.session_names),
            shards=histories.save(folder),
            items=save_categories(folder, categories.of_items),
            events=timeline.events.save(folder),
            left_out=behaviour.left_out,
            counted_until=behaviour.counted_until if waiting else None,
            **settings.rules,
        ),
        prepared_with=settings.model_dump(mode="json"),
        roles=settings.roles,
        waiting={item.name: waiting} if waiting else {},
    )


def _splits(behaviour: Behaviour, settings: HistorySettings) -> dict[str, Split]:
    """Two splits of one identity give the same samples, in the same order."""
    histories, protocol, by_user = behaviour.histories, settings.protocol, settings.rules["split"] == "user"
    splits, parts = histories.splits(protocol, by_user), histories.parts
    user_keys, item_keys = keys_of(behaviour.users), keys_of(behaviour.items.values)
    digests = _digests(user_keys, item_keys, histories.starts, histories.items, parts)
    # DIN's held-out negatives follow from the seed, the catalogue and each target's place among all the histories.
    drawn = [np.array(settings.rules["seed"]), item_keys, histories.starts] * (protocol == "din")
    for index, name in enumerate(SPLITS):
        evaluated = user_keys[histories.targets(name, protocol, by_user)[1] > 0]
        content = b"".join([protocol.encode(), *(array.tobytes() for array in (digests[index], evaluated, *drawn))])
        period, identity = behaviour.timeline.period(parts == index), hashlib.sha256(content).hexdigest()[:16]
        splits[name] = splits[name].model_copy(update={"period": period, "identity": identity})
    return splits


@njit(nogil=True, cache=True)
def _digests(user_keys: Keys, item_keys: Keys, starts: Ints, items: Codes, parts: Splits) -> Keys:
    """Of each split's pairs of raw ids, in any order."""
    digests = np.zeros(len(SPLITS), np.uint64)
    for user, key in enumerate(user_keys):
        for at in range(starts[user], starts[user + 1]):
            digests[parts[at]] += mix(mix(key) ^ item_keys[items[at] - 1])
    return digests


def _check_negatives(behaviour: Behaviour) -> None:
    histories, count = behaviour.histories, len(behaviour.items.values)
    for user in np.flatnonzero(histories.lengths >= max(2, count)):
        if len(np.unique(histories.items[histories.starts[user] : histories.starts[user + 1]])) == count:
            raise UserError(
                f"user {behaviour.users[user]} has all {count:,} items, so DIN has no negative to draw outside that "
                "history: leave the user out, or use --protocol comirec"
            )
