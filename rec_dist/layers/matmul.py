"""Matrix products by the fastest library at hand."""

from typing import Any

import torch
from torch import Tensor, nn

# For fp32 torch calls MKL, which runs at half of oneDNN's rate on AMD's AVX-512 processors.
_ONEDNN_IS_FASTER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_MIN_PRODUCTS = 1 << 22  # below this, its set-up costs more than it saves


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, outside autograd."""
    if _prefers_onednn(left, right):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return product
    return left @ right


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type in which autocast would multiply `x`."""
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


class Linear(nn.Linear):
    """`nn.Linear` over `matmul`, with Xavier weights and a zero bias."""

    def reset_parameters(self) -> None:
        nn.init.xavier_normal_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 2 and self.bias is not None and _prefers_onednn(input, self.weight.T):
            output: Tensor = _Affine.apply(input, self.weight, self.bias)
            return output
        return super().forward(input)


def _prefers_onednn(left: Tensor, right: Tensor) -> bool:
    large = left.numel() * right.shape[1] >= _ONEDNN_MIN_PRODUCTS
    return _ONEDNN_IS_FASTER and large and left.is_cpu and compute_dtype(left) == torch.float32


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul(x, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return matmul(grad, weight), matmul(grad.T, x), grad.sum(0)
