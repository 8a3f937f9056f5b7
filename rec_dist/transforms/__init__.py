"""Fields that a model derives from the prepared ones, batch by batch, in training and scoring alike."""

from pathlib import Path

from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.entries import Pooling
from rec_dist.models.base import ModelSettings
from rec_dist.models.behaviour import BehaviourSettings
from rec_dist.models.gbdt_lr import GbdtLrSettings
from rec_dist.models.poly2 import Poly2Settings
from rec_dist.transforms.base import Chain, Transform
from rec_dist.transforms.leaves import Forest, TreeLeaves


def transform_for(
    schema: Schema,
    settings: ModelSettings,
    pooling: Pooling,
    max_history: int,
    folder: Location = Path(),
    forest: Forest | None = None,
) -> Transform:
    """Without the `folder` and `forest` that it may need, a transform can only tell its fields.

    Those that use numba are imported here, so that the other models need none on a GPU machine.
    """
    if isinstance(settings, GbdtLrSettings):
        return TreeLeaves(schema, settings, forest)
    first = Transform(schema, schema.fields)
    if schema.histories:
        from rec_dist.transforms.behaviours import Behaviours

        negatives = isinstance(settings, BehaviourSettings) and settings.samples_negatives
        first = Behaviours(folder, schema, max_history, negatives)
    if isinstance(settings, Poly2Settings):
        from rec_dist.transforms.pairs import HashedPairs

        return Chain(first, HashedPairs(first.schema, settings.pair_buckets, pooling))
    return first
