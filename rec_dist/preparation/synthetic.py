"""Made-up rows in Criteo's raw format, whose labels follow a planted signal."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from rec_dist.data.workloads import FILTERED_SIZES, log_uniform_ids

_BLOCK_ROWS = 100_000
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
# Positions among C1..C26. The pairs have few values each, so that a short run can learn them.
_SINGLE_EFFECTS = (0, 1, 7)
_PAIR_EFFECTS = ((5, 13), (16, 21), (22, 24))


def write_synthetic_criteo(
    path: Path, rows: int, seed: int = 0, sizes: Sequence[int] = FILTERED_SIZES
) -> NDArray[np.float32]:
    """Write `rows` labelled lines, and return their true logits. Most of the signal lies in pairs of fields."""
    rng, true_logits = np.random.default_rng(seed), np.empty(rows, np.float32)
    effects = {field: rng.standard_normal(sizes[field]) for field in _SINGLE_EFFECTS}
    effects |= {field: _centred_signs(rng, sizes[field]) for pair in _PAIR_EFFECTS for field in pair}
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, rows, _BLOCK_ROWS):
            count = min(_BLOCK_ROWS, rows - start)
            numbers = rng.lognormal(np.linspace(0.5, 4, 13)[:, None], 1.5, (13, count)).astype(np.int64)
            ids = [log_uniform_ids(rng, size, count) for size in sizes]
            logits = -1.9 + 0.2 * np.log1p(numbers[0])
            logits += sum(0.3 * effects[field][ids[field]] for field in _SINGLE_EFFECTS)
            logits += sum(0.9 * effects[a][ids[a]] * effects[b][ids[b]] for a, b in _PAIR_EFFECTS)
            true_logits[start : start + count] = logits
            columns = [pa.array((rng.logistic(size=count) < logits).astype(np.int8))]
            columns += [pa.array(column, mask=rng.random(count) < 0.25) for column in numbers]
            for field, column in enumerate(ids):
                missing = rng.random(count) < (0 if field in effects else 0.17)
                columns.append(_hex_tokens(column, field, missing))
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)
    return true_logits


def _centred_signs(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Near +-1, and zero on average over log-uniform ids, so that neither field of a pair tells anything alone."""
    signs = rng.permuted(np.resize([-1.0, 1.0], size))
    return np.asarray(signs - np.average(signs, weights=np.diff(np.log1p(np.arange(size + 1)))))


def _hex_tokens(ids: NDArray[np.int32], field: int, missing: NDArray[np.bool_]) -> pa.Array:
    scrambled = (ids.astype(np.uint32) + np.uint32(field << 24 | 1)) * np.uint32(2654435761)
    digits = _HEX_DIGITS[scrambled[:, None] >> np.arange(28, -4, -4, dtype=np.uint32) & 15]
    return pa.array(digits.view("S8").ravel(), mask=missing).cast(pa.string())
