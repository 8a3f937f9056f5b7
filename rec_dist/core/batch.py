"""What flows through a step: encoded rows, then the table rows that they name, then a model's input."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    ids: Tensor  # [fields, batch] int32, counted from 0 in each field
    numbers: Tensor  # [vector and raw fields, batch]
    labels: Tensor  # [batch]
    weights: Tensor  # [batch]; 0 marks a row that only fills the batch


class Rows(NamedTuple):
    """Looked-up table rows, or their gradients. Each row is a vector and a first-order weight."""

    vectors: Tensor  # [batch, fields, dim]
    weights: Tensor  # [batch, fields]


@dataclass(frozen=True)
class Embedded:
    vectors: Tensor  # [batch, fields, dim]
    linear: Tensor  # [batch]: bias plus first-order terms
    raw: Tensor  # [batch, raw fields]

    @property
    def flat(self) -> Tensor:
        """All vectors and raw numbers side by side, as an MLP takes them."""
        vectors = self.vectors.flatten(1)
        return torch.cat([vectors, self.raw], dim=1) if self.raw.shape[1] else vectors
