from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rec_dist.layers.devices import suits_cpu_kernel
from rec_dist.layers.matmul import compute_dtype, linear, round_rows
from rec_dist.layers.mlp import MLP, Activation
from rec_dist.layers.norm import statistics_over_entries
from rec_dist.layers.pooling import spread


class ActivationUnit(nn.Module):
    """DIN's score of each history entry `k` for its row's candidate `q`: an MLP on `[q, k, q - k, q * k]`.

    The first layer folds into two products, one of them only once for each row.
    """

    def __init__(self, width: int, hidden: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.mlp = MLP(4 * width, hidden, activation, dropout=0.0, batch_norm=False)

    def forward(self, candidates: Tensor, entries: Tensor, lengths: Tensor) -> Tensor:
        """[batch, width] and [ids, width] -> [ids]"""
        first = cast(nn.Linear, self.mlp.hidden[0])
        of_q, of_k, of_difference, of_product = first.weight.chunk(4, dim=1)
        pairs = with_products(entries, candidates, lengths)
        counts = pad(lengths, (0, 1), value=len(pairs) - len(entries))  # the added entries belong to an added row
        sums = spread(pad(linear(candidates, of_q + of_difference, first.bias), (0, 0, 0, 1)), counts, len(pairs))
        sums = sums + linear(pairs, torch.cat([of_k - of_difference, of_product], dim=1))
        with statistics_over_entries(counts, len(pairs)):
            return self.mlp.after_first(sums)[: len(entries)]


def with_products(entries: Tensor, candidates: Tensor, lengths: Tensor) -> Tensor:
    """`[k, q * k]` for each entry, as autocast would multiply it. Rows of zeros may follow."""
    dtype = compute_dtype(entries)
    if suits_cpu_kernel(entries):
        from rec_dist.layers.cpu_products import WithProducts

        pairs: Tensor = WithProducts.apply(entries, candidates, lengths, round_rows(len(entries)), dtype)
        return pairs
    entries = entries.to(dtype)
    return torch.cat([entries, entries * spread(candidates.to(dtype), lengths, len(entries))], dim=1)
