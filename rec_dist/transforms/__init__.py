"""Fields that a model derives from the prepared ones, batch by batch, in training and scoring alike."""

from rec_dist.core.schema import Schema
from rec_dist.data.entries import Pooling
from rec_dist.models.base import ModelSettings
from rec_dist.models.gbdt_lr import GbdtLrSettings
from rec_dist.models.poly2 import Poly2Settings
from rec_dist.transforms.base import Transform
from rec_dist.transforms.leaves import Forest, TreeLeaves


def transform_for(schema: Schema, settings: ModelSettings, pooling: Pooling, forest: Forest | None) -> Transform:
    """Without its `forest`, GBDT+LR's transform can only tell its fields."""
    if isinstance(settings, Poly2Settings):
        from rec_dist.transforms.pairs import HashedPairs  # the other models need no numba on a GPU

        return HashedPairs(schema, settings.pair_buckets, pooling)
    if isinstance(settings, GbdtLrSettings):
        return TreeLeaves(schema, settings, forest)
    return Transform(schema, schema.fields)
