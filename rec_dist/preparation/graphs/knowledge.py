"""The triples of a knowledge graph, as ids that follow from the set of triples alone."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rec_dist.core.progress import Report
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import Codes, keys_of
from rec_dist.preparation.sequences.log import AnyBlock, parse_blocks


class Knowledge(NamedTuple):
    """A triple may repeat."""

    heads: Codes
    relations: Codes
    tails: Codes
    entity_names: Vocabulary
    relation_names: Vocabulary


def read_knowledge(
    files: RawFiles, blocks: Iterable[AnyBlock], parse: Callable[[AnyBlock], Iterable[pa.Array]], report: Report
) -> Knowledge:
    """`parse` gives the tokens of heads, relations and tails."""
    entities, kinds = ValueCounter(), ValueCounter()

    def coded(block: AnyBlock) -> list[Codes]:
        return [counter.code(tokens) for counter, tokens in zip((entities, kinds, entities), parse(block), strict=True)]

    parts = parse_blocks("triples", files, blocks, coded, report)
    heads, relations, tails = map(np.concatenate, zip(*parts, strict=True))
    (entity_names, entity_ids), (relation_names, relation_ids) = (in_order(*coded_values(c)) for c in (entities, kinds))
    return Knowledge(entity_ids[heads], relation_ids[relations], entity_ids[tails], entity_names, relation_names)


def coded_values(counter: ValueCounter) -> tuple[pa.Array, Codes]:
    """All its values, and the place among them of each code, counted from 1."""
    counter.count(np.zeros(0, np.int32))
    vocabulary, ids = counter.choose(0)
    return vocabulary.values, ids


def in_order(values: pa.Array, places: Codes, groups: NDArray[np.uint8] | None = None) -> tuple[Vocabulary, Codes]:
    """The values by group and then by raw id, numbers in their own order, and the id of each of `places`."""
    keys = {"length": pc.binary_length(values), "text": values}
    keys = keys if groups is None else {"group": groups} | keys
    vocabulary = Vocabulary(values.take(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])))
    return vocabulary, np.append(np.int32(0), vocabulary.ids(keys_of(values)))[places]
