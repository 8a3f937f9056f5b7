"""Click logs whose rows are numbered, and where preparing put each of them."""

import numpy as np
import pyarrow.parquet as pq
from tables import save

import rec_dist
from rec_dist.core.schema import ROW, SPLITS, Schema


def visits(count=600, seed=0):
    """In no order. Sessions last a few ticks, ticks have ties, and some rows lack a session or a user."""
    rng = np.random.default_rng(seed)
    sessions = rng.integers(count // 5, size=count)
    starts, users = rng.integers(count // 2, size=count), rng.integers(40, size=count)
    return [
        {
            "label": int(rng.random() < 0.3),
            "tick": int(starts[session] + rng.integers(4)),
            "visit": f"v{session}" if rng.random() < 0.95 else None,
            "member": f"m{users[session]}" if users[session] else None,
            "item": int(rng.integers(30)),
        }
        for session in sessions
    ]


def prepared(folder, rows, **settings):
    """Settings `valid` and `test` are rows too."""
    settings |= {name: save(folder / f"{name}.csv", settings[name]) for name in ("valid", "test") if name in settings}
    rec_dist.prepare("table", save(folder / "in.csv", rows), folder / "data", overwrite=True, **settings)
    return folder / "data"


def numbers_by_split(data):
    """The input rows of each split, counted from 0."""
    splits = Schema.load(data).splits
    return [
        [n for shard in splits[name].provenance for n in pq.read_table(data / shard.path)[ROW].to_pylist()]
        for name in SPLITS
    ]


def values_by_split(data, rows, column):
    return [[rows[n][column] for n in numbers] for numbers in numbers_by_split(data)]
