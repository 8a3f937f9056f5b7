"""The audit of users' sequences."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rec_dist.core.findings import Finding, Note
from rec_dist.core.schema import Schema
from rec_dist.data.entries import runs
from rec_dist.data.histories import Histories


def audit_sequences(folder: Path, schema: Schema) -> Iterator[Finding | Note]:
    histories = Histories.load(folder, schema)
    training = np.zeros(len(histories.items), bool)
    training[runs(histories.starts[:-1], histories.valid_from)] = True
    seen = np.bincount(histories.items[training], minlength=schema.fields[0].size) > 0
    if not training.all():
        rate = 1 - float(seen[histories.items[~training]].mean())
        summary = f"{rate:.1%} of held-out interactions are with an item that training lacks"
        yield Note(kind="unseen", summary=summary, values={"item": rate})
