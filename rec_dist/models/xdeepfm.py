from typing import Annotated

from pydantic import Field
from torch import Tensor

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.core.settings import Widths
from rec_dist.layers.cin import CIN
from rec_dist.layers.interaction import pairwise_dots
from rec_dist.models.base import CtrModel, DeepSettings


class XDeepFMSettings(DeepSettings):
    cin: Annotated[Widths, Field(min_length=1)] = (64, 64, 64)
    fm_term: bool = False


class XDeepFM(CtrModel):
    """A compressed interaction network beside an MLP (Lian et al., 2018)."""

    settings_type = XDeepFMSettings

    def __init__(self, schema: Schema, settings: XDeepFMSettings) -> None:
        super().__init__()
        self.cin = CIN(schema.num_fields, settings.cin)
        self.mlp = settings.mlp(schema.flat_width(settings.dim))
        self.fm_term = settings.fm_term

    def forward(self, x: Embedded) -> Tensor:
        logits = x.linear + self.cin(x.vectors) + self.mlp(x.flat)
        return logits + pairwise_dots(x) if self.fm_term else logits
