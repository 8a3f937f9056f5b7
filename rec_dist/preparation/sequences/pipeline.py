"""Raw behaviour to prepared data: read it, filter, sort and cut it, add the categories, and write it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.schema import Field, Schema, Sequences, Source
from rec_dist.data.histories import HISTORY_FILES, ITEMS_FILE, save_categories
from rec_dist.data.vocabularies import save_vocabulary
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.sequences.amazon import read_metadata, read_reviews
from rec_dist.preparation.sequences.categories import Categories, no_categories
from rec_dist.preparation.sequences.comirec_files import TEXT_FILES, read_text_files, write_text_files
from rec_dist.preparation.sequences.lines import read_sequences
from rec_dist.preparation.sequences.log import Log
from rec_dist.preparation.sequences.protocols import Behaviour, apply_protocol
from rec_dist.preparation.sequences.settings import (
    AmazonSettings,
    ComirecSettings,
    HistorySettings,
    InteractionSettings,
    LineSettings,
    SequenceSettings,
)
from rec_dist.preparation.sequences.tables import read_interactions, read_item_table

SEQUENCE_FILES = [HISTORY_FILES, ITEMS_FILE, *TEXT_FILES]
SEQUENCE_FORMATS: dict[str, type[HistorySettings]] = {
    "amazon": AmazonSettings,
    "interactions": InteractionSettings,
    "sequences": LineSettings,
    "comirec": ComirecSettings,
}


class _Readers(NamedTuple):
    log: Callable[[RawFiles, Any, Report], Log]
    categories: Callable[[RawFiles, Any, Vocabulary, Report], Categories] = read_item_table


_READERS: dict[type[HistorySettings], _Readers] = {
    AmazonSettings: _Readers(read_reviews, read_metadata),
    InteractionSettings: _Readers(read_interactions),
    LineSettings: _Readers(read_sequences),
}


def prepare_sequences(inputs: Sequence[RawFiles], folder: Path, settings: HistorySettings, report: Report) -> Schema:
    files, catalogue = inputs[:2]
    if not isinstance(settings, SequenceSettings):
        return _write(folder, *read_text_files(files, report), settings, protocol="comirec", split="user", seed=0)
    readers = _READERS[type(settings)]
    behaviour = apply_protocol(readers.log(files, settings, report), settings, report)
    categories = no_categories(len(behaviour.items.values))
    if catalogue.named:
        categories = readers.categories(catalogue, settings, behaviour.items, report)
    if settings.text_files:
        write_text_files(folder, settings.text_files, behaviour, categories)
    split = "last" if settings.split == "no-valid" else settings.split
    return _write(folder, behaviour, categories, settings, protocol=settings.protocol, split=split, seed=settings.seed)


def _write(
    folder: Path, behaviour: Behaviour, categories: Categories, settings: HistorySettings, **rules: Any
) -> Schema:
    def field(name: str, values: pa.Array) -> Field:
        plain = Field(name=name, kind="category", size=len(values) + 2)
        return plain.model_copy(update={"vocabulary_crc32": save_vocabulary(folder, plain, values)})

    histories, items, separator = behaviour.histories, behaviour.items.values, settings.separator
    splits = histories.splits(rules["protocol"], by_user=rules["split"] == "user")
    if not splits["train"].rows:
        raise UserError("no training sample is left: one needs a user with two interactions that are not held out")
    if rules["protocol"] == "din":
        _check_negatives(behaviour)
    if len(unclear := items.filter(pc.match_substring(items, separator))):
        raise UserError(f"item {unclear[0]} holds {separator!r}, which parts a history to score: set --separator")
    item = field("item", items)
    as_history = {"name": "history", "multi": True, "history": True, "shares": "item", "separator": separator}
    return Schema(
        fields=(item, item.model_copy(update=as_history)),
        splits=splits,
        source=Source(format="table"),
        sequences=Sequences(
            user=field("user", behaviour.users),
            category=field("category", categories.names) if len(categories.names) else None,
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
