"""A model of your own: rec-dist train DATA --model examples/own_model.py:GatedMLP --set squeeze=4 --out RUN"""

from torch import Tensor, nn

from rec_dist.models import DeepSettings, Embedded, Schema


class GatedSettings(DeepSettings):
    squeeze: int = 8


class GatedMLP(nn.Module):
    """Weighs each field by a gate that has seen all of them, and feeds the result to an MLP."""

    def __init__(self, schema: Schema, settings: GatedSettings) -> None:
        super().__init__()
        fields = schema.num_fields
        self.gate = nn.Sequential(nn.Linear(fields, settings.squeeze), nn.ReLU(), nn.Linear(settings.squeeze, fields))
        self.mlp = settings.mlp(fields * settings.dim)

    def forward(self, x: Embedded) -> Tensor:  # x.vectors: [batch, fields, dim]
        gates = 2 * self.gate(x.vectors.mean(2)).sigmoid()
        return x.linear + self.mlp((x.vectors * gates[:, :, None]).flatten(1))
