"""Named table shapes, and prepared data generated to them for benchmarks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import LABEL, SPLITS, Field, Schema, Split
from rec_dist.core.settings import refuse_unknown
from rec_dist.data.shards import GROUP_ROWS, Columns, write_shard

# About the distinct values of C1..C26 in the Kaggle training file: 34 M in all, or 1.04 M when capped.
KAGGLE_SIZES = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)  # fmt: skip
FILTERED_SIZES = tuple(min(size, 128_000) for size in KAGGLE_SIZES)
_BUCKET_SIZES = (100,) * 13

WORKLOADS = {"criteo": _BUCKET_SIZES + FILTERED_SIZES, "criteo-large": _BUCKET_SIZES + KAGGLE_SIZES}
_SHARDS, _GROUPS_PER_SHARD = 4, 8


def log_uniform_ids(rng: np.random.Generator, size: int, count: int) -> NDArray[np.int32]:
    """Ids below `size`, with the long tail of real logs."""
    return ((size + 1.0) ** rng.random(count) - 1).astype(np.int32)


def write_workload(name: str, folder: Path) -> None:
    """Write a million training rows with random labels, as prepared data."""
    refuse_unknown([name], WORKLOADS, "workload")
    rng = np.random.default_rng(0)
    fields = tuple(
        Field(name=f"F{n}", kind="category", size=size, hashed=True) for n, size in enumerate(WORKLOADS[name])
    )

    def groups() -> Iterator[Columns]:
        for _ in range(_GROUPS_PER_SHARD):
            labels = rng.permutation(GROUP_ROWS) < GROUP_ROWS // 4
            ids = {field.name: log_uniform_ids(rng, field.size, GROUP_ROWS) for field in fields}
            yield {LABEL: labels.astype(np.int32), **ids}

    shards = tuple(write_shard(folder, f"train/{n}.parquet", fields, groups()) for n in range(_SHARDS))
    splits = dict.fromkeys(SPLITS, Split(clicks=0, group_rows=GROUP_ROWS, shards=()))
    splits["train"] = Split(clicks=sum(shard.rows for shard in shards) // 4, group_rows=GROUP_ROWS, shards=shards)
    Schema(fields=fields, splits=splits).save(folder)
