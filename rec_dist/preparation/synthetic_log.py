"""A made-up log of ad impressions in which a random split leaks: through time, through sessions, or both."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

_START = np.datetime64("2024-05-01T00:00:00")
_DAYS, _DAY = 20, 86_400
_SESSION_ROWS, _SECONDS_APART = 20, 5
_SITES, _ADS_A_DAY, _QUERIES = 30, 20, 100_000


def write_synthetic_log(
    path: str | Path, rows: int, drift: float = 0, session_effect: float = 0, seed: int = 0
) -> None:
    """Write a CSV file of the columns label, time, session, query, site, slot and ad, in order of time.

    The site and slot always matter. Each ad runs for one day and adds a logit of spread `drift`. Each session adds one
    of spread `session_effect`, and can be told by its query. Neither is of any use for tomorrow's traffic.
    """
    rng = np.random.default_rng(seed)
    count = -(-rows // _SESSION_ROWS)
    sessions, steps = np.divmod(np.arange(rows), _SESSION_ROWS)
    starts = rng.integers(_DAYS * _DAY - _SESSION_ROWS * _SECONDS_APART, size=count)
    seconds = starts[sessions] + steps * _SECONDS_APART
    sites, slots = rng.integers(_SITES, size=rows), rng.integers(4, size=rows)
    ads = seconds // _DAY * _ADS_A_DAY + rng.integers(_ADS_A_DAY, size=rows)
    logits = -1 + 0.8 * rng.standard_normal(_SITES)[sites] - 0.3 * slots
    logits += (
        drift * rng.standard_normal(_DAYS * _ADS_A_DAY)[ads] + session_effect * rng.standard_normal(count)[sessions]
    )
    columns = {
        "label": (rng.logistic(size=rows) < logits).astype(np.int8),
        "time": _START + seconds,
        "session": sessions,
        "query": rng.integers(_QUERIES, size=count)[sessions],
        "site": sites,
        "slot": slots,
        "ad": ads,
    }
    pyarrow.csv.write_csv(pa.table(columns).sort_by("time"), path)
