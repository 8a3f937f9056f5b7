"""Made-up rows, on which an export must agree with its run before it is kept."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.data.entries import as_lists
from rec_dist.data.scorers import Floats
from rec_dist.data.shards import Columns

ADVICE = (
    "Its forward pass must be torch operations that ONNX has, draw no random numbers when it scores, "
    "and take the same turns whatever a batch's size and values"
)
_TOLERANCE = 1e-3  # of the outputs' size: above any rounding, and below a wrong turn
_MOST_ROWS, _LONGEST_LIST = 100_000, 3
_FAILURES = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


def probes(schema: Schema, max_history: int, limits: set[int]) -> Iterator[Columns]:
    """A trace follows one path through the code, so sizes other than its own must be tried."""
    shortest = int(schema.for_retrieval)  # which asks for no interests without a history
    yield random_rows(schema, 1, shortest, shortest)
    yield random_rows(schema, 200, shortest, min(max_history, 30))
    for limit in sorted(limit for limit in limits if limit < _MOST_ROWS):  # the other turn may come to the same
        yield random_rows(schema, limit + 1, 1, 1)


def random_rows(schema: Schema, count: int, shortest: int, longest: int) -> Columns:
    """As `Encoder` makes them, with lists of these lengths."""
    rng, columns = np.random.default_rng(count), {}
    history_lengths, *other_lengths = rng.integers(shortest, longest + 1, (1 + len(schema.fields), count))
    for field, own_lengths in zip(schema.fields, other_lengths, strict=True):
        lengths = history_lengths if field.history else np.minimum(own_lengths, _LONGEST_LIST)
        size = lengths.sum() if field.multi else count
        values = rng.integers(field.size, size=size, dtype=np.int32) if field.has_ids else rng.random(size, np.float32)
        columns[field.name] = as_lists(lengths, values) if field.multi else values
        if field.valued:
            columns[field.values_column] = as_lists(lengths, rng.random(size, np.float32))
    return columns


def check_agreement(exported: Floats, expected: Floats) -> None:
    bound = _TOLERANCE * np.abs(np.nan_to_num(expected)).max(initial=1)
    if exported.shape != expected.shape or not np.allclose(exported, expected, 0, bound, equal_nan=True):
        raise UserError(
            f"the model cannot be exported: its graph gives other scores for a batch of {len(expected)}. {ADVICE}"
        )


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise UserError(f"the model cannot be exported, as ONNX Runtime refuses its graph: {error}. {ADVICE}") from None
