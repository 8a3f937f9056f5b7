"""Lists of items that do not dwell on one category."""

import numpy as np
from numpy.typing import NDArray

from rec_dist.data.scorers import Found


def diverse(candidates: Found, categories: NDArray[np.integer], count: int, strength: float) -> Found:
    """Pick in turn the candidate whose score is highest, less `strength` for each earlier pick of its category."""
    (ids, scores), rows = candidates, np.arange(len(categories))
    worth, picked = scores.copy(), Found(ids[:, :count].copy(), scores[:, :count].copy())
    for turn in range(count):
        pick = rows, worth.argmax(1)
        picked.ids[:, turn], picked.scores[:, turn] = ids[pick], np.where(worth[pick] > -np.inf, scores[pick], -np.inf)
        worth -= np.float32(strength) * (categories == categories[pick][:, None])
        worth[ids == ids[pick][:, None]] = -np.inf
    return picked
