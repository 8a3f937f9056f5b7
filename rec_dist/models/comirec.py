"""ComiRec (Cen et al., 2020): several interest vectors for each history, which retrieve items by inner product."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rec_dist.core.settings import Widths
from rec_dist.layers.matmul import Linear, with_round_rows
from rec_dist.layers.packing import by_position
from rec_dist.layers.pooling import dots_with_rows, positions_in_runs, softmax_in_runs, weighted_sums
from rec_dist.models.base import Dim, Model, VectorSettings

_ROUTING_ROUNDS = 3


class RetrievalSettings(VectorSettings):
    training_defaults: ClassVar[dict[str, Any]] = {"max_history": 20, "epochs": 30, "table_accumulator": 0.1}
    has_layers = True

    dim: Dim = 64
    init_std: PositiveFloat = 0.1
    interests: PositiveInt = 4
    negatives: PositiveInt | None = None
    cutoffs: Annotated[Widths, Field(min_length=1)] = (20, 50)
    diversity: NonNegativeFloat = 0.0

    def table_rate(self, ids: float) -> float:
        return 0.3


class RetrievalModel(Model):
    """Maps history entries [ids, dim] and their lengths [batch] to interests [batch, interests, dim].

    It is built from the longest history and its settings.
    """

    settings_type = RetrievalSettings


class ComiRecSA(RetrievalModel):
    """Each interest is an attention-weighted mean of the history."""

    def __init__(self, max_history: int, settings: RetrievalSettings) -> None:
        super().__init__()
        self.positions = nn.Parameter(nn.init.xavier_uniform_(torch.empty(max_history, settings.dim)))
        self.hidden, self.heads = Linear(settings.dim, 4 * settings.dim), Linear(4 * settings.dim, settings.interests)

    def forward(self, entries: Tensor, lengths: Tensor) -> Tensor:
        placed = entries + self.positions.index_select(0, positions_in_runs(lengths, len(entries)))
        weights = softmax_in_runs(
            self.heads(self.hidden(with_round_rows(placed)).tanh())[: len(entries)].to(entries), lengths
        )
        return weighted_sums(weights, entries, lengths)


class ComiRecDR(RetrievalModel):
    """Each interest is a capsule, filled by dynamic routing."""

    def __init__(self, max_history: int, settings: RetrievalSettings) -> None:
        super().__init__()
        # All positions start from one matrix for each interest, so that what an item learns at one holds at the others.
        start = torch.eye(settings.dim)[:, None] + 0.05 * torch.randn(settings.dim, settings.interests, settings.dim)
        self.weights = nn.Parameter(start.flatten(1).repeat(max_history, 1, 1))

    def forward(self, entries: Tensor, lengths: Tensor) -> Tensor:
        votes = by_position(entries, lengths, self.weights).unflatten(1, (-1, entries.shape[1]))
        agreement, fixed = votes.new_zeros(votes.shape[:2]), votes.detach()
        for _ in range(_ROUTING_ROUNDS - 1):
            agreement += dots_with_rows(fixed, _capsules(fixed, agreement, lengths), lengths)
        return _capsules(votes, agreement, lengths)


def _capsules(votes: Tensor, agreement: Tensor, lengths: Tensor) -> Tensor:
    total = weighted_sums(agreement.T.softmax(0).T, votes, lengths)  # torch is slow along a short last side
    squares = total.square().sum(2, keepdim=True)
    return total * (squares / (1 + squares) / (squares + 1e-9).sqrt())
