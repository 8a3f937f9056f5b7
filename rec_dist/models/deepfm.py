from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.interaction import dots_and_flat
from rec_dist.models.base import CtrModel, DeepSettings


class DeepFMSettings(DeepSettings):
    # A large batch moves all fields' vectors in step, and FM's term then overshoots before the MLP has learnt.
    large_batch_table_factor = 0.5


class DeepFM(CtrModel):
    """FM and an MLP over the same embeddings (Guo et al., 2017)."""

    settings_type = DeepFMSettings

    def __init__(self, schema: Schema, settings: DeepFMSettings) -> None:
        super().__init__()
        self.mlp = settings.mlp(schema.flat_width(settings.dim))

    def forward(self, x: Embedded) -> Tensor:
        dots, flat = dots_and_flat(x)
        return x.linear + dots + self.mlp(flat)
