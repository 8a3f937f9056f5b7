"""Interactions and triples to prepared data: split the interactions, link items to entities, and build the graph."""

from collections.abc import Sequence

from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs import text_files
from rec_dist.preparation.graphs.building import build_graph
from rec_dist.preparation.graphs.interactions import split_interactions
from rec_dist.preparation.graphs.knowledge import read_knowledge
from rec_dist.preparation.graphs.links import link_items
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.sequences.categories import no_categories
from rec_dist.preparation.sequences.columns import LooseTable
from rec_dist.preparation.sequences.log import joined
from rec_dist.preparation.sequences.storing import store_behaviour, store_field
from rec_dist.preparation.sequences.tables import read_interactions
from rec_dist.preparation.splits import TRAIN, VALID


def prepare_graph(
    inputs: Sequence[RawFiles], folder: Location, settings: GraphSettings, earlier: Earlier | None, report: Report
) -> Schema:
    *parts, triples, links = inputs
    if settings.triples:
        log = read_interactions(joined(parts), settings, report, LooseTable)
        table = LooseTable(triples, dict.fromkeys(("head", "relation", "tail")), report)
        knowledge = read_knowledge(triples, table.blocks(), table.ids, earlier, report)
    else:
        parts, triples = text_files.find_text_files(parts[TRAIN])
        settings = settings.with_valid_file(parts[VALID].paths[0]) if parts[VALID].named else settings
        log, knowledge = text_files.read_lists(parts, report), text_files.read_triples(triples, earlier, report)
    behaviour = split_interactions(log, log.origins(parts), settings, earlier, report)
    item_entities = link_items(behaviour.items, knowledge, links, settings, earlier, report)
    schema = store_behaviour(folder, behaviour, no_categories(len(behaviour.items.values)), settings, earlier)
    entity = store_field(folder, "entity", knowledge.entity_names.values, earlier)
    relation = store_field(folder, "relation", knowledge.relation_names.values, earlier)
    graph = build_graph(knowledge, behaviour.histories, item_entities, earlier)
    return schema.model_copy(update={"graph": graph.save(folder, entity, relation)})
