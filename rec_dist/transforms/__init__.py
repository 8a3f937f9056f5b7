"""Fields that a model derives from the prepared ones, batch by batch, in training, scoring and exports alike."""

from collections.abc import Callable
from pathlib import Path

from rec_dist.core.records import Record
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.entries import Pooling
from rec_dist.transforms.base import Chain, Transform
from rec_dist.transforms.leaves import Forest, Leaves, TreeLeaves


class Derivation(Record):
    """Which fields a model derives, and how."""

    pooling: Pooling
    max_history: int
    negatives: bool = False  # a sampled one for each entry of a history
    pair_buckets: int | None = None
    leaves: Leaves | None = None


def transform_for(
    schema: Schema,
    derivation: Derivation,
    folder: Location = Path(),
    forest: Forest | None = None,
    threads: Callable[[], int] = lambda: 1,
) -> Transform:
    """Without the `folder` and `forest` that it may need, a transform can only tell its fields.

    Those that use numba are imported here, so that the other models need none on a GPU machine.
    """
    if derivation.leaves:
        return TreeLeaves(schema, derivation.leaves, forest, threads)
    first = Transform(schema, schema.fields)
    if schema.histories:
        from rec_dist.transforms.behaviours import Behaviours

        first = Behaviours(folder, schema, derivation.max_history, derivation.negatives)
    if derivation.pair_buckets:
        from rec_dist.transforms.pairs import HashedPairs

        return Chain(first, HashedPairs(first.schema, derivation.pair_buckets, derivation.pooling, threads))
    return first
