import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rec_dist.layers.devices import suits_cpu_kernel
from rec_dist.layers.matmul import Linear, linear


class FieldAttention(nn.Module):
    """AutoInt's interacting layer: `ReLU(multi-head self-attention(X) + X W)`. [batch, fields, inputs] -> same"""

    def __init__(self, inputs: int, heads: int, head_dim: int, scaled: bool, rectified: bool, layer_norm: bool) -> None:
        """`rectified` gives the four projections a bias and a ReLU."""
        super().__init__()
        self.projection = Linear(inputs, 3 * heads * head_dim, bias=rectified)
        self.residual = Linear(inputs, heads * head_dim, bias=rectified)
        for layer in (self.projection, self.residual):  # Xavier's weights let the signal fade through the layers
            nn.init.kaiming_normal_(layer.weight)
        self.norm = nn.LayerNorm(heads * head_dim) if layer_norm else nn.Identity()
        self.heads, self.scale, self.rectified = heads, head_dim**-0.5 if scaled else 1.0, rectified

    def forward(self, x: Tensor) -> Tensor:
        weight = torch.cat([self.projection.weight, self.residual.weight])
        if self.rectified:
            projected = linear(x, weight, torch.cat([self.projection.bias, self.residual.bias])).relu()
        else:
            projected = linear(x, weight)
        attended = self_attention(projected.unflatten(2, (4, self.heads, -1)), self.scale)
        output: Tensor = self.norm(attended.relu_().flatten(2))
        return output


def self_attention(projected: Tensor, scale: float) -> Tensor:
    """Queries, keys, values and residuals as [batch, fields, 4, heads, dim] -> [batch, fields, heads, dim]"""
    if suits_cpu_kernel(projected, torch.bfloat16):
        from rec_dist.layers.cpu_attention import Attention

        attended: Tensor = Attention.apply(projected, scale)
        return attended
    queries, keys, values, residuals = projected.permute(2, 0, 3, 1, 4)
    return (scaled_dot_product_attention(queries, keys, values, scale=scale) + residuals).transpose(1, 2)
