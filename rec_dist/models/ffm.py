from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.interaction import field_aware_dots, squared_values
from rec_dist.models.base import CtrModel, Dim, ModelSettings


class FFMSettings(ModelSettings):
    training_defaults: ClassVar[dict[str, Any]] = {"table_accumulator": 1.0}

    dim: Dim = 4
    init_std: PositiveFloat | None = None
    normalise: bool = True
    linear: bool = False

    def table_rate(self, ids: float) -> float:
        return 0.3 if self.normalise else super().table_rate(ids)

    def vector_width(self, schema: Schema) -> int:
        return schema.num_fields * self.dim

    def vector_start(self) -> tuple[Literal["normal", "uniform"], float]:
        return ("normal", self.init_std) if self.init_std else ("uniform", self.dim**-0.5)

    def linear_terms(self) -> set[Literal["bias", "first_order"]]:
        return {"bias", "first_order"} if self.linear else set()


class FFM(CtrModel):
    """A field-aware factorization machine (Juan et al., 2016), by default as libffm has it."""

    settings_type = FFMSettings

    def __init__(self, schema: Schema, settings: FFMSettings) -> None:
        super().__init__()
        self.normalise = settings.normalise

    def forward(self, x: Embedded) -> Tensor:
        dots = field_aware_dots(x)
        if self.normalise:
            squares = squared_values(x)
            dots = dots / torch.where(squares > 0, squares, 1.0)
        return x.linear + dots
