"""Made-up rows, on which an export must agree with its run before it is kept."""

from collections.abc import Callable

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.data.entries import as_lists
from rec_dist.data.scorers import Floats
from rec_dist.data.shards import Columns

PROBE_SIZES = (1, 200)
_LONGEST_LIST = 6
_TOLERANCE = 1e-3  # of the outputs' size: above any rounding, and below a wrong turn


def random_rows(schema: Schema, count: int) -> Columns:
    """As `Encoder` makes them. The first row has entries in all its lists."""
    rng, columns = np.random.default_rng(count), {}
    history_lengths, *other_lengths = rng.integers(_LONGEST_LIST + 1, size=(1 + len(schema.fields), count))
    for field, own_lengths in zip(schema.fields, other_lengths, strict=True):
        lengths = history_lengths if field.history else own_lengths
        lengths[0] = _LONGEST_LIST
        size = lengths.sum() if field.multi else count
        values = rng.integers(field.size, size=size, dtype=np.int32) if field.has_ids else rng.random(size, np.float32)
        columns[field.name] = as_lists(lengths, values) if field.multi else values
        if field.valued:
            columns[field.values_column] = as_lists(lengths, rng.random(size, np.float32))
    return columns


def check_agreement(score: Callable[[], Floats], expected: Floats) -> None:
    exported = score()
    bound = _TOLERANCE * max(1, np.abs(expected).max())
    if exported.shape != expected.shape or not np.abs(exported - expected).max() <= bound:
        raise UserError(
            f"the exported graph and the model disagree on a batch of {len(expected)}. The model's forward pass must "
            "draw no random numbers when it scores, and take the same turns for any batch size and list length"
        )
