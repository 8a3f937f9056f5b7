"""The weights' file. The graph's tables point into it, so they are stored once and are mapped, not loaded.

The safetensors library neither tells where a tensor lies nor writes one piece by piece.
"""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.tensor_headers import TYPE_CODES, header_of
from rec_dist.data.scorers import Floats
from rec_dist.exports.manifest import Precision

VECTORS, STEPS, FIRST_ORDER = "tables.vectors", "tables.steps", "tables.first_order"

_TYPES = {code: name for name, code in TYPE_CODES.items()}
_ALIGNMENT = 64  # of the first tensor, so that a vector of 16 floats is one cache line
_LARGEST_INT8 = 127


class Streamed(NamedTuple):
    """A tensor that need never be in memory whole."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]]


def write_weights(path: Path, tensors: Mapping[str, Streamed]) -> None:
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)  # so that all are aligned
    entries = {name: (dtype.name, shape, dtype.itemsize * math.prod(shape)) for name, (dtype, shape, _) in ordered}
    with path.open("wb") as file:
        file.write(header_of(entries, _ALIGNMENT))
        file.writelines(piece.tobytes() for _, tensor in ordered for piece in tensor.pieces)


def map_tables(path: Path) -> dict[str, np.memmap[Any, Any]]:
    """Each knows its `offset` in the file."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    return {
        name: np.memmap(path, _TYPES[entry["dtype"]], "r", start + entry["data_offsets"][0], tuple(entry["shape"]))
        for name in (VECTORS, STEPS, FIRST_ORDER)
        if (entry := header.get(name))
    }


def stored_vectors(vectors: Floats, precision: Precision) -> dict[str, NDArray[Any]]:
    """In int8, a vector is whole numbers of its own step, which is such that the largest is 127."""
    if precision != "int8":
        return {VECTORS: stored_numbers(vectors, precision)}
    steps = np.abs(vectors).max(1, keepdims=True) / _LARGEST_INT8
    return {VECTORS: np.rint(vectors / np.where(steps > 0, steps, 1)).astype(np.int8), STEPS: steps}


def stored_numbers(numbers: Floats, precision: Precision) -> NDArray[Any]:
    """A lone number has nothing to share a step with, so fp16 is its smallest form."""
    if precision == "fp32":
        return numbers
    largest = np.finfo(np.float16).max
    return numbers.clip(-largest, largest).astype(np.float16)


def restored_vectors(stored: Mapping[str, NDArray[Any]], rows: slice | NDArray[np.integer] = np.s_[:]) -> Floats:
    vectors = np.asarray(stored[VECTORS][rows], np.float32)
    return vectors * np.asarray(stored[STEPS][rows]) if STEPS in stored else vectors
