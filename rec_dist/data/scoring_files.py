"""The part of prepared data that scoring needs, so that a run and an export can do without the rest."""

from rec_dist.core.schema import Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.graphs import GRAPH_FILES
from rec_dist.data.histories import HISTORY_FILES, ITEMS_FILE
from rec_dist.data.vocabularies import VOCABULARY_FILES, copy_vocabularies

SCORING_FILES = (Schema.file_name, VOCABULARY_FILES, ITEMS_FILE, HISTORY_FILES, GRAPH_FILES)


def scoring_fields(schema: Schema) -> list[Field]:
    """Those of a raw row, the items' categories and, to recommend, the users."""
    if not (sequences := schema.sequences):
        return list(schema.fields)
    others = sequences.category, sequences.user if schema.for_retrieval else None
    return [*schema.fields, *filter(None, others)]


def copy_for_scoring(source: Location, target: Location, schema: Schema, graph: bool) -> None:
    """Only a model that computes its vectors from the `graph` needs that."""
    fields, shards = scoring_fields(schema), []
    if sequences := schema.sequences:
        shards += [sequences.items, *(sequences.shards if schema.for_retrieval else ())]
    if graph and (stored := schema.graph):
        fields += [stored.entity, stored.relation]
        shards += [stored.degrees, *stored.edges, stored.user_nodes, stored.item_nodes]
    schema.save(target)
    copy_vocabularies(source, target, fields)
    for shard in shards:
        (target / shard.path).parent.mkdir(exist_ok=True)
        (target / shard.path).write_bytes((source / shard.path).read_bytes())
