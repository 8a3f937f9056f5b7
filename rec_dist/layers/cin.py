from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rec_dist.layers.quadratic import bilinear_forms, quadratic_forms


class CIN(nn.Module):
    """The compressed interaction network with its output layer (Lian et al., 2018). [batch, fields, dim] -> [batch]

    In each embedding coordinate, layer k is `X_k[h] = sum(W_k[h, i, j] * X_{k-1}[i] * x[j])`, and the logit is the
    sum of all `w_k . X_k`. With no activation between them, the top two layers fold into the weights: from some
    layer m on, the logit is `X_m . R(x)` with R quadratic in x. So those layers are never computed, and with three
    layers the products of x with itself are all that is needed.
    """

    def __init__(self, fields: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            nn.init.xavier_normal_(torch.empty(after, before * fields)).view(after, before, fields)
            for before, after in pairwise([fields, *widths])
        )
        self.outputs = nn.ParameterList(torch.randn(width) * (2 / sum(widths)) ** 0.5 for width in widths)

    def forward(self, vectors: Tensor) -> Tensor:
        batch, _, dim = vectors.shape
        # A leading feature of ones lets quadratic forms hold constant and linear terms too.
        ones_and_x = pad(vectors.transpose(0, 1), (0, 0, 0, 0, 1, 0), value=1.0).flatten(1)
        x = ones_and_x[1:]
        lower = list(self.kernels)[:-2]
        folded = self._folded_top()
        if not lower:
            terms = x * quadratic_forms(folded, ones_and_x)
            return terms.sum(0).view(batch, dim).sum(1)
        both = quadratic_forms(torch.cat([pad(lower[0], (1, 0, 1, 0)), folded]), ones_and_x)
        layer, top = both.split([len(lower[0]), len(folded)])
        logits = x.new_zeros(())
        for kernel, output in zip(lower[1:], self.outputs, strict=False):
            logits = logits + output @ layer
            layer = bilinear_forms(kernel, layer, x)
        return (logits + (layer * top).sum(0)).view(batch, dim).sum(1)

    def _folded_top(self) -> Tensor:
        """R's weights [width of layer m, 1 + fields, 1 + fields], by Horner's rule from the top layer down."""
        outputs = [self.outputs[0].new_zeros(self.kernels[0].shape[1]), *self.outputs]  # x itself is not pooled
        with torch.autocast(outputs[0].device.type, enabled=False):
            affine = torch.cat([outputs[-2][:, None], torch.einsum("h,hij->ij", outputs[-1], self.kernels[-1])], dim=1)
            if len(self.kernels) == 1:
                return pad(affine[:, None], (0, 0, 0, affine.shape[1] - 1))
            constant = pad(outputs[-3][:, None, None], (0, affine.shape[1] - 1))
            return torch.cat([constant, torch.einsum("hk,hij->ijk", affine, self.kernels[-2])], dim=1)
