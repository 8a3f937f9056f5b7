from collections.abc import Sequence
from typing import cast

from torch import Tensor, nn
from torch.nn.functional import pad

from rec_dist.layers.matmul import linear, with_round_rows
from rec_dist.layers.mlp import MLP, Activation
from rec_dist.layers.norm import statistics_over_entries
from rec_dist.layers.pooling import spread


class ActivationUnit(nn.Module):
    """DIN's score of each history entry `k` for its row's candidate `q`: an MLP on `[q, k, q - k, q * k]`.

    The first layer folds into three products, one of them only once for each row.
    """

    def __init__(self, width: int, hidden: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.mlp = MLP(4 * width, hidden, activation, dropout=0.0, batch_norm=False)

    def forward(self, candidates: Tensor, entries: Tensor, lengths: Tensor) -> Tensor:
        """[batch, width] and [ids, width] -> [ids]"""
        first = cast(nn.Linear, self.mlp.hidden[0])
        of_q, of_k, of_difference, of_product = first.weight.chunk(4, dim=1)
        k = with_round_rows(entries)
        # The added entries belong to an added row.
        q, counts = pad(candidates.to(k), (0, 0, 0, 1)), pad(lengths, (0, 1), value=len(k) - len(entries))
        sums = spread(linear(q, of_q + of_difference, first.bias), counts, len(k))
        sums = sums + linear(k, of_k - of_difference) + linear(k * spread(q, counts, len(k)), of_product)
        with statistics_over_entries(counts, len(k)):
            return self.mlp.after_first(sums)[: len(entries)]
