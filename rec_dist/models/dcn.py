from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.cross import Cross, VectorCross
from rec_dist.layers.matmul import Linear, compute_dtype
from rec_dist.models.base import CtrModel, OptionalLinearSettings


class DCNSettings(OptionalLinearSettings):
    cross_layers: PositiveInt = 4
    structure: Literal["parallel", "stacked"] = "parallel"

    def cross_network(self, width: int) -> Cross:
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
        x0 = x0.to(compute_dtype(x0))  # once, for all the products that take it
        if self.head is None:
            return x.linear + self.mlp(self.cross(x0))
        return x.linear + self.cross.dot(x0, self.head.weight) + self.mlp(x0)
