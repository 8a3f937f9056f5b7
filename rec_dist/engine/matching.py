"""Which rows of a run's tables belong to which ids of other data. They go by raw id."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import MISSING_ID, Field, Schema
from rec_dist.data.graphs import UNSEEN_NODE, load_nodes
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.job import Job
from rec_dist.engine.row_maps import DROPPED, RowMap
from rec_dist.engine.runs import Run
from rec_dist.models.gbdt_lr import GbdtLrSettings
from rec_dist.models.poly2 import Poly2Settings
from rec_dist.preparation.encoding import Vocabulary

Targets = NDArray[np.int32]
"""For each of the run's ids, the data's, or `DROPPED`."""

_MAY_DIFFER = {"size", "first_size", "vocabulary_crc32", "column", "separator"}


def table_maps(run: Run, job: Job) -> dict[str, RowMap]:
    for difference in _differences(run.schema, job.schema):
        raise _mismatch(run, job, difference)
    if job.schema.graph:
        return {"node": RowMap.of(_node_targets(run, job))}
    maps = {field.table: RowMap.unchanged(field.size) for field in job.recipe.seen(job.schema).embedded}
    for field in _encoded(job.schema).values():
        if field.has_vocabulary and not field.shares:
            targets = _targets(run, job, field.name)
            _check_descent(run, job, field, targets)
            maps |= {field.table: RowMap.of(targets)} if field.table in maps else {}
    return maps


def relation_map(run: Run, job: Job) -> RowMap | None:
    """The place of a relation's id for unseen values is that of the interactions. Then all come again, reversed."""
    if not job.schema.graph:
        return None
    targets, kinds = _targets(run, job, "relation")[1:], job.schema.graph.interaction + 1
    both_ways = np.concatenate([targets - 1, targets - 1 + kinds])
    return RowMap.of(np.where(np.tile(targets, 2) == DROPPED, DROPPED, both_ways))


def _encoded(schema: Schema) -> dict[str, Field]:
    return {name: field for name, field in schema.named_fields.items() if not (schema.sequences and name == "user")}


def _differences(before: Schema, now: Schema) -> Iterator[str]:
    old, new = _encoded(before), _encoded(now)
    yield from (f"it lacks the field {name}" for name in old if name not in new)
    yield from (f"the run has no field {name}" for name in new if name not in old)
    if list(old) != list(new):
        yield "its fields are in another order"
    for name, field in new.items():
        for key in Field.model_fields:
            is_free = key in _MAY_DIFFER and (key != "size" or field.has_vocabulary or field.transform == "quantile")
            if not is_free and (value := getattr(field, key)) != (earlier := getattr(old[name], key)):
                yield f"field {name} has " + ("other quantiles" if key == "edges" else f"{key}={value}, not {earlier}")


def _targets(run: Run, job: Job, name: str) -> Targets:
    old, new = run.schema.named_fields[name], job.schema.named_fields[name]
    before, now = load_vocabulary(run.folder, old), load_vocabulary(job.data, new)
    extended = now[: len(before)].equals(before)  # then no index is needed
    ids = np.arange(1, len(before) + 1, dtype=np.int32) if extended else Vocabulary(now).known_ids(before)
    return np.concatenate([[MISSING_ID], np.where(ids > 0, ids, DROPPED), [new.size - 1]], dtype=np.int32)


def _check_descent(run: Run, job: Job, field: Field, targets: Targets) -> None:
    """Pairs and trees are made of the ids themselves, which therefore cannot move."""
    old, model = run.schema.named_fields[field.name], job.recipe.model_settings
    if not isinstance(model, Poly2Settings | GbdtLrSettings):
        return
    same_origin = (old.first_size or old.size) == (field.first_size or field.size)
    if not (same_origin and np.array_equal(targets[:-1], np.arange(len(targets) - 1))):
        parts = "pairs" if isinstance(model, Poly2Settings) else "trees"
        raise _mismatch(run, job, f"the ids of {field.name} do not descend from the run's, which its {parts} go by")


def _node_targets(run: Run, job: Job) -> Targets:
    """An item that is an entity goes with the entity."""
    assert run.schema.graph
    targets = np.full(run.schema.graph.degrees.rows, DROPPED, np.int32)
    entities = _targets(run, job, "entity")[:-1]
    targets[: len(entities)] = entities
    nodes = load_nodes(run.folder, run.schema), load_nodes(job.data, job.schema)
    for name, before, now in zip(("user", "item"), *nodes, strict=True):
        ids = _targets(run, job, name)
        old, new = before[ids != DROPPED], now[ids[ids != DROPPED]]
        free = np.flatnonzero((new != UNSEEN_NODE) & (targets[old] == DROPPED) & ~np.isin(new, targets))
        free = free[np.unique(new[free], return_index=True)[1]]  # items may have become one entity
        targets[old[free]] = new[free]
    return targets


def _mismatch(run: Run, job: Job, reason: str) -> UserError:
    return UserError(
        f"--init {run.folder} does not fit {job.data}: {reason}. Prepare it with --like {run.file.data} --extend"
    )
