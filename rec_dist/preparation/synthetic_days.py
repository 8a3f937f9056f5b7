"""Made-up days of ad impressions. Users and ads arrive each day, and ads retire, but no effect ever changes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rec_dist.data.workloads import log_uniform_ids

_START, _DAY = np.datetime64("2024-05-01T00:00:00"), 86_400
_ROWS_PER_USER, _ROWS_PER_NEW_AD, _SITES, _TASTES = 10, 400, 300, 4
_NEW_USERS = 0.1  # each day, as a share of the first day's
_AD_DAYS = 5


def write_synthetic_days(folder: Path, days: int, rows: int, seed: int = 0) -> list[Path]:
    """A Parquet file of so many `rows` for each day, with the columns label, time, user, ad, site, slot and price.

    Each id adds a logit of its own, and so does the match of an ad with its user and with its site.
    """
    rng, paths = np.random.default_rng(seed), []
    first_users, new_ads = max(1, rows // _ROWS_PER_USER), max(1, rows // _ROWS_PER_NEW_AD)
    known_users = (first_users * (1 + _NEW_USERS * np.arange(days))).astype(np.int64)
    sizes = {"user": known_users[-1], "ad": (days + _AD_DAYS) * new_ads, "site": _SITES}
    effects = {name: 0.6 * rng.standard_normal(size) for name, size in sizes.items()}
    tastes = {name: 0.6 * rng.standard_normal((size, _TASTES)) for name, size in sizes.items()}
    activity = rng.lognormal(size=sizes["user"])
    for day, count in enumerate(known_users):
        ids = {
            "user": rng.choice(count, rows, p=activity[:count] / activity[:count].sum()),
            "ad": day * new_ads + rng.integers(_AD_DAYS * new_ads, size=rows),
            "site": log_uniform_ids(rng, _SITES, rows),
        }
        slots, prices = rng.integers(4, size=rows), rng.lognormal(size=rows)
        logits = -0.8 - 0.3 * slots - 0.3 * np.log(prices) + sum(effects[name][ids[name]] for name in ids)
        logits += (tastes["ad"][ids["ad"]] * (tastes["user"][ids["user"]] + tastes["site"][ids["site"]])).sum(1)
        labels, seconds = rng.logistic(size=rows) < logits, np.sort(rng.integers(_DAY, size=rows))
        columns = {"label": labels.astype(np.int8), "time": _START + day * _DAY + seconds}
        paths.append(folder / f"day_{day + 1}.parquet")
        pq.write_table(pa.table({**columns, **ids, "slot": slots, "price": prices}), paths[-1])
    return paths
