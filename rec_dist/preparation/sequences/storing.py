"""Histories, their vocabularies and their schema, written to DATA."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Field, Schema, Sequences, Source
from rec_dist.data.histories import save_categories
from rec_dist.data.vocabularies import save_vocabulary
from rec_dist.preparation.sequences.categories import Categories
from rec_dist.preparation.sequences.protocols import Behaviour
from rec_dist.preparation.sequences.settings import HistorySettings


def store_field(folder: Path, name: str, values: pa.Array) -> Field:
    plain = Field(name=name, kind="category", size=len(values) + 2)
    return plain.model_copy(update={"vocabulary_crc32": save_vocabulary(folder, plain, values)})


def store_behaviour(
    folder: Path, behaviour: Behaviour, categories: Categories, settings: HistorySettings, **rules: Any
) -> Schema:
    histories, items, separator = behaviour.histories, behaviour.items.values, settings.separator
    splits = histories.splits(rules["protocol"], by_user=rules["split"] == "user")
    if not splits["train"].rows:
        raise UserError("no training sample is left: one needs a user with two interactions that are not held out")
    if rules["protocol"] == "din":
        _check_negatives(behaviour)
    if len(unclear := items.filter(pc.match_substring(items, separator))):
        raise UserError(f"item {unclear[0]} holds {separator!r}, which parts a history to score: set --separator")
    item = store_field(folder, "item", items)
    as_history = {"name": "history", "multi": True, "history": True, "shares": "item", "separator": separator}
    return Schema(
        fields=(item, item.model_copy(update=as_history)),
        splits=splits,
        source=Source(format="table"),
        sequences=Sequences(
            user=store_field(folder, "user", behaviour.users),
            category=store_field(folder, "category", categories.names) if len(categories.names) else None,
            shards=histories.save(folder),
            items=save_categories(folder, categories.of_items),
            **rules,
        ),
        prepared_with=settings.model_dump(mode="json"),
    )


def _check_negatives(behaviour: Behaviour) -> None:
    histories, count = behaviour.histories, len(behaviour.items.values)
    for user in np.flatnonzero(histories.lengths >= max(2, count)):
        if len(np.unique(histories.items[histories.starts[user] : histories.starts[user + 1]])) == count:
            raise UserError(
                f"user {behaviour.users[user]} has all {count:,} items, so DIN has no negative to draw outside that "
                "history: leave the user out, or use --protocol comirec"
            )
