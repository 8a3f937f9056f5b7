"""Row look-up and update in plain torch, for any device. No shape depends on a value, so a GPU never waits.

`ids` are [groups, count], and count from their group's offset. Groups share no rows. The vectors and weights of
the ids, or their gradients, are [count, groups, dim] and [count, groups].
"""

import torch
from torch import Tensor

from rec_dist.embeddings.rules import Step, apply_step


def gather(values: Tensor, offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    rows = values[ids.T + offsets]
    return rows[..., :-1].contiguous(), rows[..., -1].contiguous()


def update(
    step: Step,
    values: Tensor,
    states: dict[str, Tensor],
    offsets: Tensor,
    ids: Tensor,
    vectors: Tensor,
    weights: Tensor,
) -> None:
    rows, order = (ids.T + offsets).flatten().sort()
    each = _joined(vectors, weights)[order]
    runs = rows.diff(prepend=rows[:1]).ne(0).cumsum(0)
    totals = torch.zeros_like(each).index_add_(0, runs, each)[runs]
    # Every mention of a row computes the same result, so it does not matter which is written last.
    new_values, new_states = values[rows], {name: state[rows] for name, state in states.items()}
    apply_step(step, new_values, new_states, totals)
    values[rows] = new_values
    for name, state in states.items():
        state[rows] = new_states[name]


def accumulate(totals: Tensor, offsets: Tensor, ids: Tensor, vectors: Tensor, weights: Tensor) -> None:
    totals.index_add_(0, (ids.T + offsets).flatten(), _joined(vectors, weights))


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The ids to ask a table for, and each id's place among them. Counting the distinct ones would stall a GPU."""
    return ids, torch.arange(len(ids), dtype=ids.dtype, device=ids.device)


def _joined(vectors: Tensor, weights: Tensor) -> Tensor:
    return torch.cat([vectors, weights[..., None]], dim=-1).flatten(0, 1)
