"""The collaborative graph, from the triples and the training interactions alone."""

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.data.graphs import UNSEEN_NODE, Graph, load_nodes
from rec_dist.data.histories import Histories, Ints
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.graphs.knowledge import Knowledge
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.splits import TRAIN


def build_graph(knowledge: Knowledge, histories: Histories, item_entities: Codes, earlier: Earlier | None) -> Graph:
    """`item_entities` has each item id's entity id, or 0. Whoever had a node in `earlier` keeps one, edges or not."""
    training = histories.parts == TRAIN
    users, items = histories.owners[training] + 1, histories.items[training]
    item_nodes, user_nodes = item_entities.copy(), np.full(len(histories.starts) + 1, UNSEEN_NODE, np.int32)
    count = 1 + len(knowledge.entity_names.values)
    if earlier:
        old_users, old_items = (np.flatnonzero(nodes) for nodes in load_nodes(earlier.folder, earlier.schema))
    else:
        old_users = old_items = np.zeros(0, np.int64)
    for nodes, trained, old in ((item_nodes, items, old_items), (user_nodes, users, old_users)):
        needed = np.bincount(trained, minlength=len(nodes)) > 0
        needed[old] = True
        new = needed & (nodes == UNSEEN_NODE)
        nodes[new] = count + np.arange(np.count_nonzero(new))
        count += int(np.count_nonzero(new))
    interaction = len(knowledge.relation_names.values)
    triples = (knowledge.heads, knowledge.relations - 1, knowledge.tails)
    picks = (user_nodes[users], np.full(len(users), interaction, np.int32), item_nodes[items])
    return Graph(*_both_ways([triples, picks], count, interaction + 1), user_nodes, item_nodes)


def _both_ways(parts: list[tuple[Codes, Codes, Codes]], nodes: int, kinds: int) -> tuple[Ints, Codes, Codes]:
    """Each head's first edge, and the relations and tails, sorted and distinct. An edge sorts as one number."""
    per_head = 2 * kinds * nodes
    if nodes * per_head > np.iinfo(np.int64).max:
        raise UserError(f"{nodes:,} nodes with {kinds - 1:,} relations are too many: is column 2 the relation?")
    parts = parts + [(tails, relations + kinds, heads) for heads, relations, tails in parts]
    keys = np.concatenate([h * np.int64(per_head) + r * np.int64(nodes) + t for h, r, t in parts])
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    starts = np.searchsorted(keys, np.arange(nodes + 1) * per_head)
    keys %= per_head
    relations, tails = np.empty((2, len(keys)), np.int32)
    np.divmod(keys, nodes, out=(relations, tails), casting="unsafe")
    return starts, relations, tails
