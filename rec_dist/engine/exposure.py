"""Whether a run has learnt from what later data holds out. A run that starts from it would then score too well."""

from collections.abc import Iterator, Sequence

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.data.events import Events
from rec_dist.data.histories import Histories
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.job import Job
from rec_dist.engine.lineage import Period
from rec_dist.engine.runs import Run
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.splits import TRAIN


def exposures(run: Run, job: Job) -> Iterator[str]:
    if splits := learnt_splits(job.schema, run.file.periods):
        yield from (f"the period of the {split} rows" for split in splits)
    elif count := _learnt_interactions(run, job):
        yield f"{count:,} of the held-out interactions"


def learnt_splits(schema: Schema, periods: Sequence[Period]) -> list[str]:
    """The held-out splits that reach into the `periods` of other data, and so may hold rows that were learnt from."""
    if schema.source.order or (schema.sequences and schema.sequences.split in ("last", "user")):  # not cut by time
        return []
    own = {split.identity for split in schema.splits.values()}
    others = [p for p in periods if p.identity not in own and p.numeric == schema.source.numeric_time]
    learnt = []
    for name, shaping in (("valid", ["train"]), ("test", ["train", "valid"])):
        times = schema.splits[name].period
        if times and any(p.first <= times[1] and times[0] < p.last for p in others if p.split in shaping):
            learnt.append(name)
    return learnt


def _learnt_interactions(run: Run, job: Job) -> int:
    """By raw user and item. A pair may recur, so it counts if the run had it more often than training has it now."""
    if not (sequences := job.schema.sequences):
        return 0
    try:
        earlier = run.folder if run.schema.for_retrieval else run.find_data(None)
    except UserError:  # only a run that recommends keeps its histories
        return 0
    now = Histories.load(job.data, job.schema)
    held_out, times = now.parts != TRAIN, Events.load(job.data, sequences).time
    if times is not None and (period := run.schema.splits["train"].period):
        held_out &= times <= period[1]
    if not held_out.any():
        return 0
    ids, earlier_ids = {"user": now.owners[held_out] + 1, "item": now.items[held_out]}, []
    for name, own in ids.items():
        known = Vocabulary(load_vocabulary(earlier, run.schema.named_fields[name]))
        earlier_ids.append(known.known_ids(load_vocabulary(job.data, job.schema.named_fields[name]))[own - 1])
    before = Histories.load(earlier, run.schema).times_in_training(*earlier_ids)
    return int(np.count_nonzero(before > now.times_in_training(*ids.values())))
