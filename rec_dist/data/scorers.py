"""What a run and an export both offer, in encoded ids. Raw values are turned into those in one place, above."""

from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns

Floats = NDArray[np.float32]


class Found(NamedTuple):
    """Both are [queries, at most `top`], best first. If too few items remain, a row ends in scores of -inf."""

    ids: NDArray[np.integer]
    scores: Floats


class Scorer(Protocol):
    """A trained model. Several threads may call it at once, and it changes none of its arguments.

    It is asked for `logits` unless `schema.for_retrieval`, and then for `interests` (without a graph) and `search`.
    """

    folder: Location  # holds what `copy_for_scoring` copies
    schema: Schema
    model: str  # its name

    def logits(self, columns: Columns) -> Floats:
        """[rows], for one or more rows as `Encoder` makes them: without labels, and with whole histories."""

    def vectors(self, table: str, ids: NDArray[np.int32]) -> Floats:
        """[ids, width], which is 0 wide if the model has no vectors for that `Field.table`.

        A graph model has the final vectors of "item" and "user", which are zero for those without an edge.
        """

    def interests(self, histories: pa.Array) -> Floats:
        """[histories, interests, width], for lists of item ids of any length from 1, oldest first."""

    def search(self, queries: Floats, top: int, seen: pa.Array | None, diversity: float | None) -> Found:
        """The best items for [queries, interests, width], each by its best interest.

        `seen` has a list for each query, of items to leave out. A `diversity` of None is the model's own.
        """
