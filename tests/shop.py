"""A small click log with users, weights and times, one of whose columns has a hostile name and hostile values."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
from tables import save

from rec_dist import predict, prepare

HOSTILE_COLUMN = "<img src=x onerror=alert(1)>"
HOSTILE_VALUES = ["</th><script>alert(2)</script>", '"><b>{{ 7*7 }}&amp;', "\x1b[31mred\u202e[bold]"]
TEST_ROWS = 600


def shop_rows(count=3000, first_day=0):
    """In order of time, so that the last fifth is the test split. The last rows have a device of their own."""
    rng = np.random.default_rng(first_day)
    users, items = rng.integers(60, size=count), rng.integers(12, size=count)
    clicks = rng.random(count) < 0.1 + 0.5 * (users % 2 == items % 2) + 0.02 * items
    return [
        {
            "label": int(clicks[n]),
            "user": f"u{users[n]}" if n % 20 else None,
            "item": f"i{items[n]}",
            "device": "watch" if n >= count - 25 else ["phone", "phone", "tv", None][rng.integers(4)],
            HOSTILE_COLUMN: HOSTILE_VALUES[rng.integers(3)],
            "price": round(float(rng.normal(3, 9)), 1) if n % 9 else None,
            "tags": [f"t{tag}" for tag in range(n % 3)],
            "weight": 1.0 + 3 * (not clicks[n]) if n % 50 else 0.0,
            "when": datetime(2024, 3, 1) + timedelta(days=first_day, minutes=5 * n),
        }
        for n in range(count)
    ]


def prepare_shop(folder, out, **settings):
    """Also writes the log to `folder`, and its test rows as test.parquet."""
    rows = shop_rows()
    save(folder / "test.parquet", rows[-TEST_ROWS:])
    settings = {"time": "when", "group": "user", "weight": "weight", "ratios": "7,1,2"} | settings
    given = {name: value for name, value in settings.items() if value is not None}
    return prepare("table", save(folder / "log.parquet", rows), out, **given)


def scored_rows(run, raw, scratch):
    """The raw rows that have a weight, each with its score."""
    predict(run, raw, scratch / "scores.parquet", overwrite=True)
    rows = pq.read_table(raw).append_column("score", pq.read_table(scratch / "scores.parquet")["score"]).to_pylist()
    return [row for row in rows if row["weight"]]
