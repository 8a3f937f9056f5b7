"""Matrix products by the fastest library at hand."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

# For fp32 torch calls MKL, which runs at half of oneDNN's rate on AMD's AVX-512 processors.
_ONEDNN_IS_FASTER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_MIN_PRODUCTS = 1 << 22  # below this, its set-up costs more than it saves


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, outside autograd."""
    if not _prefers_onednn(left, right):
        return left @ right
    # Given a matrix with gaps between its rows, oneDNN falls back on a loop thousands of times slower.
    return _onednn_linear(left, right.T if right.T.is_contiguous() else right.contiguous().T)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type in which autocast would multiply `x`."""
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


def round_rows(count: int) -> int:
    """Up to 3% more. oneDNN compiles a kernel for each new shape, and batches hardly ever have as many list entries."""
    return count + -count % (1 << max(0, count.bit_length() - 6))


def with_round_rows(x: Tensor) -> Tensor:
    """`x` as autocast would multiply it, and on a CPU, with `round_rows`: the added ones are zeros."""
    if is_exporting():
        return x
    added = round_rows(len(x)) - len(x) if x.is_cpu else 0
    x = x.to(compute_dtype(x))
    return nn.functional.pad(x, (0, 0, 0, added)) if added else x


class Linear(nn.Linear):
    """`nn.Linear` over `matmul`, with Xavier weights and a zero bias."""

    def reset_parameters(self) -> None:
        nn.init.xavier_normal_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _prefers_onednn(x, weight.T):
        return nn.functional.linear(x, weight, bias)
    output: Tensor = _Affine.apply(x.flatten(0, -2).contiguous(), weight.contiguous(), bias)
    return output if x.ndim == 2 else output.unflatten(0, x.shape[:-1])


def _prefers_onednn(left: Tensor, right: Tensor) -> bool:
    if is_exporting():
        return False
    large = left.numel() * right.shape[1] >= _ONEDNN_MIN_PRODUCTS
    return _ONEDNN_IS_FASTER and large and left.is_cpu and compute_dtype(left) == torch.float32


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), biased = ctx.saved_tensors, ctx.needs_input_grad[2]
        grad = grad.contiguous()
        weight_grad, bias_grad = torch.ops.aten.mkldnn_linear_backward_weights(
            grad.to_mkldnn(), x.to_mkldnn(), weight, biased
        )
        return matmul(grad, weight), weight_grad, bias_grad if biased else None
