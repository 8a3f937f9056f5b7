from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.interaction import pairwise_dots
from rec_dist.models.base import CtrModel, DeepSettings


class DeepFM(CtrModel):
    """FM and an MLP over the same embeddings (Guo et al., 2017)."""

    settings_type = DeepSettings

    def __init__(self, schema: Schema, settings: DeepSettings) -> None:
        super().__init__()
        self.mlp = settings.mlp(schema.flat_width(settings.dim))

    def forward(self, x: Embedded) -> Tensor:
        return x.linear + pairwise_dots(x) + self.mlp(x.flat)
