"""How the held-out rows differ from the training rows. Live traffic will too, so none of this is a failure."""

import math
from collections.abc import Iterator

import numpy as np

from rec_dist.auditing.stored import HELD_OUT, StoredLog
from rec_dist.core.findings import Note
from rec_dist.core.schema import Schema
from rec_dist.data.entries import entries_of

_LISTED_FIELDS = 5
_STANDARD_ERRORS, _LEAST_CHANGE = 3, 0.05


def unseen_ids(log: StoredLog) -> Iterator[Note]:
    rates = {}
    for field in (field for field in log.schema.fields if field.has_vocabulary and field.kind == "category"):
        ids = entries_of(field, log.held_out_sample).ids
        rates[field.name] = int(np.count_nonzero(ids == field.size - 1)) / max(1, len(ids))
    if rates:
        highest = sorted(filter(rates.get, rates), key=lambda name: -rates[name])
        listed = ", ".join(f"{name} {rates[name]:.1%}" for name in highest[:_LISTED_FIELDS]) or "none"
        more = f", and less in {len(highest) - _LISTED_FIELDS} more fields" * (len(highest) > _LISTED_FIELDS)
        yield Note(
            kind="unseen", summary=f"held-out ids that are rare or absent in training: {listed}{more}", values=rates
        )


def click_rate_drift(schema: Schema) -> Iterator[Note]:
    splits = {name: split for name, split in schema.splits.items() if split.rows}
    rates = {name: split.clicks / split.rows for name, split in splits.items()}
    overall = sum(split.clicks for split in splits.values()) / sum(split.rows for split in splits.values())

    def drifts(name: str) -> bool:
        error = math.sqrt(overall * (1 - overall) * (1 / splits["train"].rows + 1 / splits[name].rows))
        return abs(rates[name] - rates["train"]) > max(_STANDARD_ERRORS * error, _LEAST_CHANGE * overall)

    judgement = (
        "drifts, which will show in calibration" if any(map(drifts, rates.keys() & HELD_OUT)) else "holds steady"
    )
    listed = ", ".join(f"{name} {rate:.4f}" for name, rate in rates.items())
    yield Note(kind="drift", summary=f"the click rate {judgement}: {listed}", values=rates)
