"""What flows through a step: encoded rows, then the table rows that they name, then a model's input."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Ids(NamedTuple):
    """All the table rows that a step needs. Ids are int32, and count from 0 in each table."""

    single: Tensor  # [tables, batch], for the tables that each row of the batch names once
    listed: Tensor  # [ids], for the other tables, one after another
    counts: tuple[int, ...]  # how many of `listed` each of those tables has


class Rows(NamedTuple):
    """The table rows that `Ids` name, or their gradients. Each row is a vector and a first-order weight."""

    vectors: Tensor  # [batch, tables, dim]
    weights: Tensor  # [batch, tables]
    listed_vectors: Tensor  # [ids, dim]
    listed_weights: Tensor  # [ids]


class Batch(NamedTuple):
    ids: Ids
    scales: Tensor | None  # [batch, tables]: what multiplies the rows of `ids.single`, unless all are 1
    listed_scales: Tensor | None  # [ids]: the same for `ids.listed`
    lengths: Tensor  # [listed fields, batch]: how `ids.listed` divides into lists
    field_counts: tuple[int, ...]  # the sum of each field's lengths
    raw: Tensor  # [batch, raw fields]
    labels: Tensor  # [batch]
    weights: Tensor  # [batch]; a row that only fills the batch has 0
    groups: Tensor | None  # [batch]: each row's user, for GAUC


class Lists(NamedTuple):
    """The last fields of `Embedded` before pooling: field after field, and within a field, row after row."""

    vectors: Tensor  # [ids, dim], scaled
    scales: Tensor | None  # [ids]
    lengths: Tensor  # [fields, batch]
    valued: bool  # whether each id is a feature of its own, as in libffm and libsvm files


class Behaviour(NamedTuple):
    """A candidate and the history before it. An entry is the vectors of its fields, such as item and category."""

    candidate: Tensor  # [batch, width]
    history: Tensor  # [ids, width]: row after row, oldest first, without padding
    lengths: Tensor  # [batch]
    negatives: Tensor | None  # [ids, width]: in training, for each entry, another that was not chosen
    context: Tensor  # [batch, context width]: the other fields' vectors and the raw numbers
    linear: Tensor  # [batch]: bias plus the first-order terms of all but the history


@dataclass(frozen=True)
class Embedded:
    vectors: Tensor  # [batch, fields, dim], scaled and pooled
    linear: Tensor  # [batch]: bias plus first-order terms
    raw: Tensor  # [batch, raw fields]
    scales: Tensor | None = None  # [batch, fields before the lists]
    lists: Lists | None = None

    @property
    def flat(self) -> Tensor:
        """All vectors and raw numbers side by side, as an MLP takes them."""
        vectors = self.vectors.flatten(1)
        return torch.cat([vectors, self.raw], dim=1) if self.raw.shape[1] else vectors
