"""Exact retrieval with NumPy, by the rules of `tasks.catalogue`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.data.diversity import diverse
from rec_dist.data.scorers import Floats, Found

_TILE_SCORES = 1 << 24


def search(
    items: Floats,
    queries: Floats,
    top: int,
    seen: pa.Array | None = None,
    diversity: float = 0.0,
    categories: NDArray[np.int32] | None = None,
) -> Found:
    """`items[n]` has id n + 1, and `queries` are [queries, interests, width]."""
    top, (count, interests, width) = min(top, len(items)), queries.shape
    shape = count, top * (interests if diversity else 1)
    ids, scores = np.empty(shape, np.int64), np.empty(shape, np.float32)
    size = max(1, _TILE_SCORES // (interests * len(items)))
    for start in range(0, count, size):
        tile = (queries[start : start + size].reshape(-1, width) @ items.T).reshape(-1, interests, len(items))
        for row, by_interest in enumerate(tile, start):
            if seen is not None:
                by_interest[:, seen[row].values.to_numpy() - 1] = -np.inf
            best = by_interest.max(0)
            places = np.concatenate([_highest(keys, top) for keys in (by_interest if diversity else [best])])
            ids[row], scores[row] = places + 1, best[places]
    if not diversity:
        return Found(ids, scores)
    assert categories is not None
    return diverse(Found(ids, scores), categories[ids], top, diversity)


def _highest(keys: Floats, count: int) -> NDArray[np.int64]:
    """Their places in order. Ties go to the earlier."""
    places = np.flatnonzero(keys >= np.partition(keys, -count)[-count])
    return places[np.argsort(-keys[places], kind="stable")[:count]]
