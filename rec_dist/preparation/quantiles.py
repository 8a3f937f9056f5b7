"""Numbers of any scale, as ranges that hold about equal shares of the training rows."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.schema import MISSING_ID, Field


def fit_quantiles(field: Field, sample: NDArray[np.float32]) -> Field:
    """More rows bear more ranges: 4 for 80 rows, 20 for 8,000."""
    numbers = np.sort(sample[~np.isnan(sample)]) + np.float32(0)  # the addition turns -0.0 into 0.0
    ranges = max(2, round(len(numbers) ** (1 / 3)))
    edges = numbers
    if len(numbers):
        edges, repeats = np.unique(numbers[np.arange(1, ranges) * (len(numbers) - 1) // ranges], return_counts=True)
        # A value that fills ranges by itself is also parted from the smaller ones.
        first = np.searchsorted(numbers, edges[(repeats > 1) | (edges == numbers[-1])])
        edges = np.union1d(edges[edges < numbers[-1]], numbers[first[first > 0] - 1])
    size = len(edges) + 2 if field.kind == "bucket" else field.size
    return field.model_copy(update={"edges": tuple(edges.tolist()), "size": size})


def encode_quantiles(field: Field, numbers: NDArray[np.floating]) -> NDArray[Any]:
    """The range's number from 1, or 0 if missing. A field without ids gets that as a share of the ranges."""
    # In float32, a number is in the same range whichever precision its file has.
    ids = _ranges(np.array(field.edges, np.float32), numbers.astype(np.float32))
    return ids if field.has_ids else (ids / (len(field.edges) + 1)).astype(np.float32)


@njit(nogil=True, cache=True)
def _ranges(edges: NDArray[np.float32], numbers: NDArray[np.float32]) -> NDArray[np.int32]:
    ids = np.ones(len(numbers), np.int32)
    for edge in edges:  # with so few edges, vectorised comparisons beat a binary search
        for row in range(len(numbers)):
            ids[row] += numbers[row] > edge
    ids[np.isnan(numbers)] = MISSING_ID
    return ids
