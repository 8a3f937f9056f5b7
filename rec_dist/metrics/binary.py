"""AUC and logloss of binary labels, exact however the rows are divided among ranks."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks


@dataclass(frozen=True)
class BinaryMetrics:
    rows: int
    auc: float | None  # undefined when only one class occurs
    logloss: float
    gauc: float | None = None  # where rows have users: each user's AUC, weighted by their rows
    gauc_equal: float | None = None

    def __str__(self) -> str:
        auc = "undefined (one class only)" if self.auc is None else f"{self.auc:.4f}"
        gauc = "" if self.gauc is None else f", GAUC {self.gauc:.4f} ({self.gauc_equal:.4f} with equal weights)"
        return f"AUC {auc}{gauc}, logloss {self.logloss:.4f} on {self.rows:,} rows"

    def cost(self, monitor: str) -> float:
        return -self.auc if monitor == "auc" and self.auc is not None and isfinite(self.logloss) else self.logloss

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None or name == "auc"}

    def details(self) -> list[str]:
        return []


def binary_metrics(logits: Tensor, labels: Tensor, ranks: Ranks, weights: Tensor | None = None) -> BinaryMetrics:
    """Metrics over the rows of all ranks. Each rank passes its own, which may be none."""
    positives, click_weights = _sorted(logits, weights, labels == 1)
    negatives, other_weights = _sorted(logits, weights, labels == 0)
    loss = (softplus(-positives.double(), threshold=40) * click_weights).sum()
    loss += (softplus(negatives.double(), threshold=40) * other_weights).sum()
    # A positive wins the weight of each negative below it, and half that of each tie.
    wins = torch.zeros_like(loss)
    weights_below = pad(other_weights.cumsum(0), (1, 0))
    for some_negatives, below in zip(ranks.in_turn(negatives), ranks.in_turn(weights_below), strict=True):
        for right in (False, True):
            wins += (below[torch.searchsorted(some_negatives, positives, right=right)] * click_weights).sum() / 2
    sums = torch.stack([loss.new_tensor(len(logits)), click_weights.sum(), other_weights.sum(), wins, loss])
    rows, clicks, others, all_wins, all_loss = ranks.sum(sums).tolist()
    if not rows:
        raise UserError("all the rows to evaluate have weight 0")
    return BinaryMetrics(
        int(rows), all_wins / (clicks * others) if clicks and others else None, all_loss / (clicks + others)
    )


def _sorted(logits: Tensor, weights: Tensor | None, chosen: Tensor) -> tuple[Tensor, Tensor]:
    scores = logits[chosen]
    if weights is not None:
        scores, order = scores.sort()
        return scores, weights[chosen][order].double()
    # NumPy's vectorised sort is many times faster than torch's on a CPU.
    scores = torch.from_numpy(np.sort(scores.numpy())) if scores.is_cpu else scores.sort().values
    return scores, scores.new_ones(1, dtype=torch.float64).expand(len(scores))
