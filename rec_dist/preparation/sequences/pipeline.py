"""Raw behaviour to prepared data: read it, filter, sort and cut it, add the categories, and write it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.events import EVENTS_FILE
from rec_dist.data.graphs import GRAPH_FILES
from rec_dist.data.histories import HISTORY_FILES, ITEMS_FILE
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs.pipeline import prepare_graph
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.sequences.amazon import read_metadata, read_reviews
from rec_dist.preparation.sequences.categories import Categories, no_categories
from rec_dist.preparation.sequences.comirec_files import TEXT_FILES, read_text_files, write_text_files
from rec_dist.preparation.sequences.lines import read_sequences
from rec_dist.preparation.sequences.log import Log, joined
from rec_dist.preparation.sequences.protocols import Behaviour, apply_protocol
from rec_dist.preparation.sequences.settings import (
    AmazonSettings,
    ComirecSettings,
    HistorySettings,
    InteractionSettings,
    LineSettings,
    SequenceSettings,
)
from rec_dist.preparation.sequences.storing import store_behaviour
from rec_dist.preparation.sequences.tables import read_interactions, read_item_table

SEQUENCE_FILES = [HISTORY_FILES, EVENTS_FILE, ITEMS_FILE, GRAPH_FILES, *TEXT_FILES]
SEQUENCE_FORMATS: dict[str, type[HistorySettings]] = {
    "amazon": AmazonSettings,
    "interactions": InteractionSettings,
    "sequences": LineSettings,
    "comirec": ComirecSettings,
    "kgat": GraphSettings,
}


class _Readers(NamedTuple):
    log: Callable[[RawFiles, Any, Report], Log]
    categories: Callable[[RawFiles, Any, Vocabulary, Report], Categories] = read_item_table


_READERS: dict[type[HistorySettings], _Readers] = {
    AmazonSettings: _Readers(read_reviews, read_metadata),
    InteractionSettings: _Readers(read_interactions),
    LineSettings: _Readers(read_sequences),
}


def prepare_sequences(
    inputs: Sequence[RawFiles], folder: Location, settings: HistorySettings, earlier: Earlier | None, report: Report
) -> Schema:
    if isinstance(settings, GraphSettings):
        return prepare_graph(inputs, folder, settings, earlier, report)
    if isinstance(settings, SequenceSettings):
        behaviour, categories = _read(inputs, settings, earlier, report)
    else:
        behaviour, categories = read_text_files(inputs[0], earlier, report)
    if earlier:
        categories = categories.after(earlier, report)
    if isinstance(settings, SequenceSettings) and settings.text_files:
        write_text_files(folder, settings.text_files, behaviour, categories)
    return store_behaviour(folder, behaviour, categories, settings, earlier)


def _read(
    inputs: Sequence[RawFiles], settings: SequenceSettings, earlier: Earlier | None, report: Report
) -> tuple[Behaviour, Categories]:
    readers, (*parts, catalogue) = _READERS[type(settings)], inputs
    log = readers.log(joined(parts), settings, report)
    behaviour = apply_protocol(log, log.origins(parts), settings, earlier, report)
    del log  # before the catalogue takes its memory
    if catalogue.named:
        return behaviour, readers.categories(catalogue, settings, behaviour.items, report)
    return behaviour, no_categories(len(behaviour.items.values))
