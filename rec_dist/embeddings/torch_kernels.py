"""Row look-up and update in plain torch, for any device. Shapes are static, so a GPU never waits for the host."""

import torch
from torch import Tensor

from rec_dist.core.batch import Rows
from rec_dist.embeddings.base import apply_gradients


def gather(values: Tensor, offsets: Tensor, ids: Tensor) -> Rows:
    rows = values[ids.T + offsets]
    return Rows(rows[..., :-1].contiguous(), rows[..., -1].contiguous())


def update(
    values: Tensor, accumulators: Tensor | None, offsets: Tensor, ids: Tensor, gradients: Rows, learning_rate: float
) -> None:
    rows, order = (ids.T + offsets).flatten().sort()
    each = torch.cat([gradients.vectors, gradients.weights[..., None]], dim=-1).flatten(0, 1)[order]
    runs = rows.diff(prepend=rows[:1]).ne(0).cumsum(0)
    totals = torch.zeros_like(each).index_add_(0, runs, each)[runs]
    # Every mention of a row computes the same result, so it does not matter which is written last.
    new_values = values[rows]
    new_accumulators = None if accumulators is None else accumulators[rows]
    apply_gradients(new_values, new_accumulators, totals, learning_rate)
    values[rows] = new_values
    if accumulators is not None and new_accumulators is not None:
        accumulators[rows] = new_accumulators
