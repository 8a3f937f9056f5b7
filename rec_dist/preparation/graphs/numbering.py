"""Ids that follow from the raw ids, and so from no count that repeats or held-out rows could change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.splits import LEFT_OUT, Splits


def ordered_vocabulary(
    counter: ValueCounter, name: str, earlier: Earlier | None, first_splits: Splits | None = None
) -> tuple[Vocabulary, Codes]:
    """Any earlier values, then the others by their codes' `first_splits` and by raw id, numbers in their order.

    Also each code's id, or 0.
    """
    first_splits = np.zeros(len(counter.keys), np.uint8) if first_splits is None else first_splits
    counter.count(kept := np.flatnonzero(first_splits != LEFT_OUT).astype(np.int32))
    unordered, places = counter.choose(1)
    splits, values = np.zeros(unordered.size, np.uint8), unordered.values
    splits[places[kept]] = first_splits[kept]
    keys = pa.table({"split": splits[1:-1], "length": pc.binary_length(values), "text": values})
    values = values.take(pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]))
    vocabulary = earlier.vocabulary(name, values) if earlier else Vocabulary(values)
    return vocabulary, vocabulary.ids(counter.keys) % np.int32(vocabulary.size - 1)
