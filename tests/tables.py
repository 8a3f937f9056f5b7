"""Small tables and libffm lines, saved in each format, and prepared data read back as raw values."""

import csv
import gzip
import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from samples import read_split

from rec_dist.core.schema import SPLITS, Schema
from rec_dist.data.vocabularies import load_vocabulary

LARGE_IDS = [2**24, 2**24 + 1, 2**53, 2**53 + 1]
FEATURES = [0, 1, 7, 2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**64 - 1, *range(100, 200)]
UNSEEN = "<unseen>"
SERIAL = {"numeric": "serial", "dense": "raw", "dense_transform": "none"}  # keeps the rows' numbers readable


def click_log(count=300, seed=0):
    rng = np.random.default_rng(seed)

    def one_of(*values):
        return values[rng.integers(len(values))]

    return [
        {
            "label": int(rng.random() < 0.3),
            "serial": n,
            "user": one_of(None, *LARGE_IDS),
            "item": int(40 ** rng.random()),
            "code": one_of(None, "007", "7", "NA", "0", "Köln", "a, b", 'say "hi"'),
            "new": one_of(True, False),
            "price": one_of(None, 0.1, 0.2, 0.7, 3.9, 260.0, 1234.5),
            "history": [int(item) for item in rng.integers(20, 60, rng.integers(4))],
            "when": datetime(2024, 3, 13) + timedelta(hours=int(rng.integers(200)), minutes=15),
        }
        for n in range(count)
    ]


def sparse_lines(kind, count=200):
    """Fields repeat or are absent, and the last row has one of its own. Feature 9's value numbers the rows."""
    rng, lines = np.random.default_rng(0), []
    for n in range(count):
        entries = [(3, 9, n)] + [(40, 1, 1)] * (n == count - 1)
        entries += [
            (rng.choice([0, 2, 11]), FEATURES[int(len(FEATURES) ** rng.random()) - 1], rng.choice([1, 0.25, -2.5e-3]))
            for _ in range(rng.integers(8))
        ]
        words = (":".join(map(str, entry if kind == "libffm" else entry[1:])) for entry in entries)
        lines.append(" ".join([str(n % 2), *words]) + "\n")
    return lines


def save(path, rows, delimiter=",", **options):
    """In the format that the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=64)
        return path
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        if ".jsonl" in path.suffixes:
            file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
        else:
            writer = csv.writer(file, delimiter=delimiter, **{"lineterminator": "\n"} | options)
            writer.writerow(rows[0])
            writer.writerows(["|".join(map(str, v)) if isinstance(v, list) else v for v in r.values()] for r in rows)
    return path


def changed(rows, **changes):
    """Each change is a function of the column's value, where it has one."""
    return [
        row | {name: change(row[name]) for name, change in changes.items() if row[name] is not None} for row in rows
    ]


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def decoded(data):
    """All prepared rows, with their split, and tokens in place of ids. By `serial`, if they have it."""
    schema = Schema.load(data)
    tokens = {f.name: [None, *load_vocabulary(data, f).to_pylist(), UNSEEN] for f in schema.fields if f.has_vocabulary}
    rows = []
    for split in (split for split in SPLITS if schema.splits[split].rows):
        for row in read_split(data, split).to_pylist():
            for name, known in tokens.items():
                row[name] = [known[n] for n in row[name]] if isinstance(row[name], list) else known[row[name]]
            rows.append(row | {"split": split})
    return sorted(rows, key=lambda row: row.get("serial", 0))
