"""AUC and logloss of binary labels, exact however the rows are divided among ranks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from rec_dist.core.ranks import Ranks


@dataclass(frozen=True)
class BinaryMetrics:
    rows: int
    auc: float | None  # undefined when only one class occurs
    logloss: float

    def __str__(self) -> str:
        auc = "undefined (one class only)" if self.auc is None else f"{self.auc:.4f}"
        return f"AUC {auc}, logloss {self.logloss:.4f} on {self.rows:,} rows"


def binary_metrics(logits: Tensor, labels: Tensor, ranks: Ranks) -> BinaryMetrics:
    """Metrics over the rows of all ranks. Each rank passes its own, which may be none."""
    positives, negatives = _sorted(logits[labels == 1]), _sorted(logits[labels == 0])
    loss = softplus(-positives.double(), threshold=40).sum() + softplus(negatives.double(), threshold=40).sum()
    # A positive scores 2 for each negative below it and 1 for each tie. Integers keep the sum exact.
    wins = torch.zeros((), dtype=torch.int64, device=logits.device)
    for some_negatives in ranks.in_turn(negatives):
        wins += torch.searchsorted(some_negatives, positives).sum()
        wins += torch.searchsorted(some_negatives, positives, right=True).sum()
    counts = torch.tensor([len(positives), len(negatives), int(wins)], device=logits.device)
    clicks, others, doubled_wins = ranks.sum(counts).tolist()
    auc = doubled_wins / (2 * clicks * others) if clicks and others else None
    return BinaryMetrics(clicks + others, auc, ranks.sum(loss).item() / (clicks + others))


def _sorted(scores: Tensor) -> Tensor:
    # NumPy's vectorised sort is many times faster than torch's on a CPU.
    return torch.from_numpy(np.sort(scores.numpy())) if scores.is_cpu else scores.sort().values
