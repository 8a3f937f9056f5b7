"""What scoring raw rows comes to, on any number of workers and from an export alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location
from rec_dist.data.scorers import Floats

Probabilities = NDArray[np.float64]
Unseen = dict[str, int]
"""By column, how many ids were not in the vocabulary. Columns without any are left out."""


@dataclass(frozen=True)
class Prediction:
    scores: Probabilities
    unseen: Unseen


@dataclass(frozen=True)
class WrittenScores:
    rows: int
    unseen: Unseen


def probabilities(logits: Floats, place: Callable[[int], str]) -> Probabilities:
    """`place` names a row."""
    if (overflowed := np.isnan(logits)).any():
        raise UserError(f"{place(int(overflowed.argmax()))}: its numbers are too large to score")
    return np.exp(-np.logaddexp(0, -logits, dtype=np.float64))


def check_scores_raw_rows(folder: Location, schema: Schema) -> None:
    if schema.for_retrieval:
        raise UserError(f"{folder} ranks the catalogue, and scores no raw rows: use `rec-dist recommend`")
