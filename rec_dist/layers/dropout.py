import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """torch's CPU generator is slower than the layer's matrix products, so each draw here decides four elements."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: input.numel()].view_as(input) >= dropped - _LEVELS // 2
        return input * kept.view(torch.uint8).to(input.dtype) * (_LEVELS / (_LEVELS - dropped))
