from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.interaction import pairwise_dots
from rec_dist.models.base import CtrModel, VectorSettings


class FM(CtrModel):
    """A factorization machine (Rendle, 2010)."""

    settings_type = VectorSettings

    def __init__(self, schema: Schema, settings: VectorSettings) -> None:
        super().__init__()

    def forward(self, x: Embedded) -> Tensor:
        return x.linear + pairwise_dots(x)
