import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.compiler import is_exporting

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.core.settings import Widths
from rec_dist.layers.attention import FieldAttention
from rec_dist.layers.matmul import Linear
from rec_dist.models.base import CtrModel, OptionalLinearSettings

_CPU_SLICE_FLOATS = 1 << 19  # of one layer's output, so that a slice of the batch stays in the cache


class AutoIntSettings(OptionalLinearSettings):
    hidden: Widths = ()
    attention_layers: PositiveInt = 3
    heads: PositiveInt = 2
    head_dim: PositiveInt = 32
    scale_scores: bool = False
    rectify_projections: bool = False
    layer_norm: bool = False


class AutoInt(CtrModel):
    """Self-attention among the fields (Song et al., 2019). With `hidden` layers, AutoInt+: an MLP beside it."""

    settings_type = AutoIntSettings

    def __init__(self, schema: Schema, settings: AutoIntSettings) -> None:
        super().__init__()
        width = settings.heads * settings.head_dim
        options = settings.scale_scores, settings.rectify_projections, settings.layer_norm
        inputs = [settings.dim] + [width] * (settings.attention_layers - 1)
        self.layers = nn.Sequential(*(FieldAttention(n, settings.heads, settings.head_dim, *options) for n in inputs))
        self.head = Linear(schema.num_fields * width, 1, bias=False)
        self.mlp = settings.mlp(schema.flat_width(settings.dim)) if settings.hidden else None

    def forward(self, x: Embedded) -> Tensor:
        rows = -(-_CPU_SLICE_FLOATS // self.head.in_features)
        parts = x.vectors.split(rows) if x.vectors.is_cpu and not is_exporting() else [x.vectors]
        logits = x.linear + torch.cat([self.head(self.layers(part).flatten(1))[:, 0] for part in parts])
        return logits + self.mlp(x.flat) if self.mlp else logits
