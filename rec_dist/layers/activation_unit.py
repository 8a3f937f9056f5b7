from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from rec_dist.layers.matmul import linear
from rec_dist.layers.mlp import MLP, Activation
from rec_dist.layers.norm import statistics_over_entries
from rec_dist.layers.pooling import spread


class ActivationUnit(nn.Module):
    """DIN's score of each history entry `k` for its row's candidate `q`: an MLP on `[q, k, q - k, q * k]`.

    The first layer folds into one product for each row, and one of half the width for each entry.
    """

    def __init__(self, width: int, hidden: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.mlp = MLP(4 * width, hidden, activation, dropout=0.0, batch_norm=False)

    def forward(self, candidates: Tensor, entries: Tensor, lengths: Tensor) -> Tensor:
        """[batch, width] and [ids, width] -> [ids]"""
        first = cast(nn.Linear, self.mlp.hidden[0])
        of_q, of_k, of_difference, of_product = first.weight.chunk(4, dim=1)
        by_row = spread(linear(candidates, of_q + of_difference, first.bias), lengths, len(entries))
        both = torch.cat([entries, entries * spread(candidates, lengths, len(entries))], dim=1)
        with statistics_over_entries(lengths, len(entries)):
            return self.mlp.after_first(by_row + linear(both, torch.cat([of_k - of_difference, of_product], dim=1)))
