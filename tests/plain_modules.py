"""Models as a user would write them: plain torch, with its own batch norms."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from rec_dist.models import Behaviour, BehaviourSettings, RetrievalSettings, padded, spread, sum_runs


class Normed(nn.Module):
    """No base class and no annotations."""

    def __init__(self, schema, settings):
        super().__init__()
        self.fields = nn.BatchNorm1d(schema.num_fields, momentum=0.3)
        self.grid = nn.BatchNorm2d(1, affine=False)
        width = schema.num_fields * settings.dim
        self.top = nn.Sequential(nn.Linear(width, 6), nn.BatchNorm1d(6, eps=0.01), nn.Tanh(), nn.Linear(6, 1))

    def forward(self, x):
        return x.linear + self.top(self.grid(self.fields(x.vectors).tanh()[:, None]).flatten(1)).squeeze(-1)


class Attentive(nn.Module):
    def __init__(self, schema, settings: BehaviourSettings) -> None:
        super().__init__()
        width, _ = settings.widths(schema)
        self.entries, self.rows, self.out = nn.BatchNorm1d(width), nn.BatchNorm1d(width), nn.Linear(width, 1)

    def forward(self, x: Behaviour) -> Tensor:
        matches = self.entries(x.history) * spread(x.candidate, x.lengths, x.history.shape[0])
        return x.linear + self.out(self.rows(sum_runs(matches, x.lengths))).squeeze(1)


class RecentSettings(RetrievalSettings):
    recent: int = 3


class Recent(nn.Module):
    def __init__(self, max_history: int, settings: RecentSettings) -> None:
        super().__init__()
        self.weights, self.norm = nn.Parameter(torch.rand(settings.recent, 1)), nn.BatchNorm1d(settings.dim)

    def forward(self, entries: Tensor, lengths: Tensor) -> Tensor:
        history, _ = padded(entries, lengths, len(self.weights))
        return self.norm((history * self.weights).sum(1))
