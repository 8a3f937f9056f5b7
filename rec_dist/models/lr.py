from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.models.base import CtrModel, ModelSettings


class LR(CtrModel):
    """Logistic regression."""

    settings_type = ModelSettings

    def __init__(self, schema: Schema, settings: ModelSettings) -> None:
        super().__init__()

    def forward(self, x: Embedded) -> Tensor:
        return x.linear
