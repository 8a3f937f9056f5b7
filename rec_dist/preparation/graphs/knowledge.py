"""The triples of a knowledge graph, as ids that follow from the set of triples alone."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rec_dist.core.progress import Message, Report
from rec_dist.preparation.blocks import AnyBlock, parse_blocks
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.earlier import Earlier, report_unknown
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs.numbering import ordered_vocabulary
from rec_dist.preparation.keys import Codes

_MANY_RELATIONS = 100


class Knowledge(NamedTuple):
    """A triple may repeat."""

    heads: Codes
    relations: Codes
    tails: Codes
    entity_names: Vocabulary
    relation_names: Vocabulary
    name: str  # of its file, for messages


def read_knowledge(
    files: RawFiles,
    blocks: Iterable[AnyBlock],
    parse: Callable[[AnyBlock], Iterable[pa.Array]],
    earlier: Earlier | None,
    report: Report,
) -> Knowledge:
    """`parse` gives the tokens of heads, relations and tails."""
    entities, kinds = ValueCounter(), ValueCounter()

    def coded(block: AnyBlock) -> list[Codes]:
        return [counter.code(tokens) for counter, tokens in zip((entities, kinds, entities), parse(block), strict=True)]

    parts = parse_blocks("triples", files, blocks, coded, report)
    heads, relations, tails = map(np.concatenate, zip(*parts, strict=True))
    entity_names, entity_ids = ordered_vocabulary(entities, "entity", earlier)
    relation_names, relation_ids = ordered_vocabulary(kinds, "relation", earlier)
    name = str(files.named[0][0])
    if (count := len(relation_names.values)) > max(_MANY_RELATIONS, int(np.count_nonzero(np.bincount(tails)))):
        report(Message(f"warning: {name} has more relations ({count:,}) than tails: is it head, relation, tail?"))
    heads, relations, tails = entity_ids[heads], relation_ids[relations], entity_ids[tails]
    report_unknown(known := (heads > 0) & (relations > 0) & (tails > 0), "triples", report)
    return Knowledge(heads[known], relations[known], tails[known], entity_names, relation_names, name)
