"""Interactions and triples to prepared data: split the interactions, link items to entities, and build the graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs import text_files
from rec_dist.preparation.graphs.building import build_graph
from rec_dist.preparation.graphs.interactions import split_interactions
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.keys import keys_of
from rec_dist.preparation.sequences.categories import no_categories
from rec_dist.preparation.sequences.log import joined
from rec_dist.preparation.sequences.storing import store_behaviour, store_field
from rec_dist.preparation.splits import VALID


def prepare_graph(inputs: Sequence[RawFiles], folder: Path, settings: GraphSettings, report: Report) -> Schema:
    if settings.triples:
        raise UserError("only a folder of KGAT's text files is read")
    parts, triples = text_files.find_text_files(inputs[0])
    if parts[VALID].named:
        settings = settings.model_copy(update={"ratios": (1.0, 0.0, 0.0)})
    log = text_files.read_lists(joined(parts), report)
    behaviour = split_interactions(log, log.origins(parts), settings)
    knowledge = text_files.read_triples(triples, report)
    entities = knowledge.entity_names
    item_entities = np.pad(entities.ids(keys_of(behaviour.items.values)) % (entities.size - 1), 1)
    rules = {"protocol": "kgat", "split": settings.split, "seed": settings.seed}
    schema = store_behaviour(folder, behaviour, no_categories(len(behaviour.items.values)), settings, **rules)
    entity = store_field(folder, "entity", entities.values)
    relation = store_field(folder, "relation", knowledge.relation_names.values)
    graph = build_graph(knowledge, behaviour.histories, item_entities)
    return schema.model_copy(update={"graph": graph.save(folder, entity, relation)})
