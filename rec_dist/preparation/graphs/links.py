"""Which entity each item is."""

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.data.graphs import load_nodes
from rec_dist.preparation.blocks import Block, parse_blocks
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs.knowledge import Knowledge
from rec_dist.preparation.graphs.settings import GraphSettings
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.sequences.columns import LooseTable


def link_items(
    items: Vocabulary,
    knowledge: Knowledge,
    links: RawFiles,
    settings: GraphSettings,
    earlier: Earlier | None,
    report: Report,
) -> Codes:
    """Each item id's entity id, or 0. Without `links`, an item is the entity of the same raw id.

    An item that has none here keeps any `earlier` one, and so its vector.
    """
    entities, total = knowledge.entity_names, len(items.values)
    if links.named:
        linked = _read_links(links, settings.item, items, entities, report)
        cause = f"{links.named[0][0]} links no item to", "do they belong together?"
    else:
        linked = np.pad(entities.known_ids(items.values), 1)
        remedy = "give a table of items and entities with --links" if settings.triples else "item i must be entity i"
        cause = f"no item, such as {_example(items)}, is", remedy
    if earlier and (graph := earlier.schema.graph):
        nodes = load_nodes(earlier.folder, earlier.schema)[1][:-1]
        kept = np.flatnonzero((linked[: len(nodes)] == 0) & (nodes < graph.entity.size - 1))  # entities come first
        linked[kept] = nodes[kept]
    if not linked.any():
        raise UserError(f"{cause[0]} an entity of {knowledge.name}, such as {_example(entities)}: {cause[1]}")
    if lacking := total - np.count_nonzero(linked):
        report(Message(f"warning: {lacking:,} of {total:,} items are no entity of {knowledge.name}"))
    return linked


def _read_links(files: RawFiles, column: str | None, items: Vocabulary, entities: Vocabulary, report: Report) -> Codes:
    """They may list more items than the interactions have, or fewer."""
    name, column = files.named[0][0], None if column and column.isdigit() else column
    table = LooseTable(files, {"item": column, "entity": None}, report, borrowed="item")

    def parse(block: Block) -> list[Codes]:
        return list(map(Vocabulary.known_ids, (items, entities), table.ids(block)))

    ids, targets = map(np.concatenate, zip(*parse_blocks("links", files, table.blocks(), parse, report), strict=True))
    if not ids.any():
        raise UserError(
            f"column {table.columns['item']} of {name} has no item of the interactions, such as {_example(items)}: "
            "do they belong together, and is that the column of items?"
        )
    usable = (ids > 0) & (targets > 0)
    ids, targets, linked = ids[usable], targets[usable], np.zeros(items.size, np.int32)
    placed, first = np.unique(ids, return_index=True)
    linked[placed] = targets[first]
    if several := len(np.unique(ids[linked[ids] != targets])):
        report(Message(f"warning: {name} links {several:,} items to several entities; each keeps its first"))
    return linked


def _example(vocabulary: Vocabulary) -> str:
    return repr(vocabulary.values[0].as_py()[:40])
