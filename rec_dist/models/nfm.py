from itertools import chain, repeat

import torch
from torch import Tensor, nn

from rec_dist.core.batch import Embedded
from rec_dist.core.schema import Schema
from rec_dist.layers.dropout import Dropout
from rec_dist.layers.interaction import bi_interaction
from rec_dist.layers.norm import BatchNorm
from rec_dist.models.base import CtrModel, DeepSettings, Share


class NFMSettings(DeepSettings):
    bi_dropout: Share = 0.0

    def idle(self) -> dict[str, str]:
        return {name: reason for name, reason in super().idle().items() if name != "batch_norm"}


class NFM(CtrModel):
    """An MLP on FM's pair products, before they are summed over the vector (He and Chua, 2017)."""

    settings_type = NFMSettings

    def __init__(self, schema: Schema, settings: NFMSettings) -> None:
        super().__init__()
        self.norm = BatchNorm(settings.dim) if settings.batch_norm else nn.Identity()
        self.dropout = Dropout(settings.bi_dropout)
        self.mlp = settings.mlp(settings.dim + len(schema.raw))
        # Xavier's weights would shrink the few, small products to nothing, and the vectors would never start to learn.
        for layer, gain in zip([*self.mlp.hidden, self.mlp.output], chain([8], repeat(2)), strict=False):
            nn.init.normal_(layer.weight, std=(gain / layer.in_features) ** 0.5)

    def forward(self, x: Embedded) -> Tensor:
        return x.linear + self.mlp(torch.cat([self.dropout(self.norm(bi_interaction(x))), x.raw], dim=1))
