"""The bytes that each rank sends in a step for its tables, if all ranks' batches are like a given one."""

import numpy as np
from numpy.typing import NDArray

from rec_dist.embeddings.plan import Plan

_ID_BYTES = 4


def exchanged_bytes(plan: Plan, ids: dict[str, NDArray[np.int32]]) -> list[int]:
    """Ids and gradients go to the rank that holds a piece, and rows come back. What a rank sends itself is left out."""
    placement = plan.placement
    asked = {table: np.unique(part) if placement.device == "cpu" else part for table, part in ids.items()}
    number_bytes = 4 if placement.settings.exchange_precision == "fp32" else 2
    sent = np.zeros(placement.workers, np.int64)
    for slabs, bags in plan.collections():
        stride = max(len(asked[slab.table]) for slab in slabs) if bags else placement.batch_size
        for slab in slabs:
            for piece in slab.pieces:
                places = asked[slab.table] - piece.first_row
                count = np.count_nonzero((places >= 0) & (places < piece.rows))
                row_bytes = (stride if bags else count) * piece.columns * number_bytes
                others = np.arange(placement.workers) != piece.rank
                sent[others] += (count + stride) * _ID_BYTES + row_bytes  # with the ids go their lists' lengths
                sent[piece.rank] += others.sum() * row_bytes
    return sent.tolist()


def summed_bytes(size: int, workers: int) -> int:
    """In a ring all-reduce of `size` bytes."""
    return 2 * size * (workers - 1) // workers
