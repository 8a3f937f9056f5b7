"""Does training see a part of the sessions that are held out?"""

from collections.abc import Iterable, Iterator

import numpy as np

from rec_dist.core.findings import MAX_EXAMPLES, Finding
from rec_dist.core.printing import shortened
from rec_dist.core.schema import MISSING_ID, Field
from rec_dist.core.storage import Location
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.preparation.keys import Codes


def check_sessions(
    training: Iterable[Codes],
    held_out: Iterable[Codes],
    folder: Location,
    field: Field,
    remedy: str,
    noun: str = "rows",
) -> Iterator[Finding]:
    """The two sides come in parts, as the ids of their rows' sessions in the vocabulary of `field`."""
    trained, shared = np.zeros(field.size, bool), np.zeros(field.size, bool)
    for sessions in training:
        trained[sessions] = True
    trained[MISSING_ID] = False
    rows, total = 0, 0
    for sessions in held_out:
        known = sessions[trained[sessions]]
        shared[known] = True
        rows, total = rows + len(known), total + len(sessions)
    if len(ids := np.flatnonzero(shared)):
        names = load_vocabulary(folder, field).take(ids[:MAX_EXAMPLES] - 1).to_pylist()
        summary = f"{len(ids):,} sessions are on both sides, and hold {rows:,} of the {total:,} held-out {noun}"
        examples = tuple(f"session {shortened(name)!r}" for name in names)
        yield Finding(kind="session", count=len(ids), summary=summary, examples=examples, remedy=remedy)
