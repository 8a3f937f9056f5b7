from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.cross import VectorCross
from rec_dist.layers.matmul import Linear
from rec_dist.models.base import CtrModel, OptionalLinearSettings


class DCNSettings(OptionalLinearSettings):
    cross_layers: PositiveInt = 4
    structure: Literal["parallel", "stacked"] = "parallel"

    def cross_network(self, width: int) -> nn.Module:
        return VectorCross(width, self.cross_layers)


class DCN(CtrModel):
    """A cross network beside an MLP, or under it (Wang et al., 2017)."""

    settings_type = DCNSettings

    def __init__(self, schema: Schema, settings: DCNSettings) -> None:
        super().__init__()
        width = schema.flat_width(settings.dim)
        self.cross = settings.cross_network(width)
        self.mlp = settings.mlp(width)
        self.head = Linear(width, 1, bias=False) if settings.structure == "parallel" else None

    def forward(self, x: Embedded) -> Tensor:
        x0 = x.flat
        if self.head is None:
            return x.linear + self.mlp(self.cross(x0))
        return x.linear + self.head(self.cross(x0))[:, 0] + self.mlp(x0)
