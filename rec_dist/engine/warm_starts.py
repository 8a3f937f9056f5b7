"""Planning a run that starts from another's best checkpoint: its settings, and what carries over."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.core.settings import overlay
from rec_dist.core.storage import Location, is_inside, locate
from rec_dist.engine.baselines import BASELINE, baseline_of
from rec_dist.engine.checkpoints import index_checksum, saved_steps
from rec_dist.engine.checks import idle_settings
from rec_dist.engine.exposure import exposures
from rec_dist.engine.job import Job
from rec_dist.engine.lineage import Parent, Start
from rec_dist.engine.matching import relation_map, table_maps
from rec_dist.engine.room import tables_of
from rec_dist.engine.runs import Run, RunFile
from rec_dist.engine.settings import Recipe, dense_rate
from rec_dist.own_models.choosing import Choice

# The model settings that change neither the shape nor the meaning of a weight.
_FREE = {
    *("dropout", "bi_dropout", "init_std", "batch_aware_l2", "auxiliary_weight", "negatives", "cutoffs", "diversity"),
    *("kg_batch_size", "kg_weight", "propagation", "fanout", "bpr_mf_epochs", "bpr_mf", "start_from_bpr_mf"),
}


def open_parent(init: Location, out: Location, model: Choice) -> Run:
    if is_inside(init, out) or is_inside(out, init):
        raise UserError(f"--out {out} and --init {init} must be folders apart")
    parent = Run.open(init)
    if str(model) != parent.file.recipe.model:
        raise UserError(f"--init {init} is a run of {parent.file.recipe.model}, and cannot start {model}")
    return parent


def inherited_settings(parent: Run, model: Choice, given: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The parent's, less those that the `given` ones or the new data leave without their effect or their meaning."""
    values = parent.file.recipe.portable_values
    dropped = {"max_steps"}
    validated, validates = (bool(own.splits["valid"].rows) for own in (parent.schema, schema))
    if validated != validates or (values["max_steps"] and not (validated or schema.sequences)):
        dropped.add("epochs")  # with validation or max_steps, only a limit
    for rule, rate in (("optimizer", "learning_rate"), ("table_optimizer", "table_learning_rate")):
        dropped |= {rate} if given.get(rule, values[rule]) != values[rule] else set()
    follows_batch = Recipe.parse(model, {}).train.learning_rate is None
    if follows_batch and "batch_size" in given and values["learning_rate"] == dense_rate(values["batch_size"]):
        dropped.add("learning_rate")
    dropped |= idle_settings(Recipe.parse(model, overlay(values, given)), schema).keys()
    return {name: value for name, value in values.items() if name not in dropped}


def started_from(parent: Run, job: Job) -> Job:
    before, now = parent.file.recipe, job.recipe
    for name in sorted(before.model_values.keys() - _FREE) if not now.source_sha256 else ():
        if (value := now.model_values[name]) != (earlier := before.model_values[name]):
            raise UserError(f"setting {name}={value} cannot change with --init: {parent.folder} has {earlier}")
    tables, relations = table_maps(parent, job), relation_map(parent, job)
    if (width := parent.state.layout.tables[0].width) != tables_of(job).width:
        raise UserError(f"--init {parent.folder} has vectors of {width - 1} numbers, not {tables_of(job).dim}")

    def start(run: Run, earlier: Recipe, later: Job) -> Start:
        step, old, new = run.state.best_step, earlier.train, later.recipe.train
        return Start(
            run.folder,
            Parent(run=str(run.folder), step=step, checksum=index_checksum(run.folder, step)),
            run.file.periods,
            tables,
            relations,
            keeps_table_states=old.table_optimizer == new.table_optimizer,
            keeps_dense_states=old.optimizer == new.optimizer,
            gradient_ratio=(old.batch_size or later.batch_size) / later.batch_size,
        )

    first = start(parent, before, job)
    if (baseline := baseline_of(job)) and saved_steps(parent.folder / BASELINE):
        earlier_baseline = baseline_of(replace(job, data=parent.folder, schema=parent.schema, recipe=before))
        assert earlier_baseline
        of_baseline = start(replace(parent, folder=parent.folder / BASELINE), earlier_baseline.recipe, baseline)
        first = replace(first, baseline=of_baseline)
    return replace(parent.with_forest(job), start=first)


def started_again(run: Run, job: Job, init: Location | None) -> Job:
    """A resumed run needs its parent only until it has a checkpoint of its own. `init` tells where that is now."""
    recorded, is_needed = run.file.parent, not saved_steps(run.folder)
    if not recorded:
        if init:
            raise UserError(f"cannot resume {run.folder} with --init: it did not start from another run")
        return job
    folder = init or locate(recorded.run)
    if not is_needed and str(folder.resolve()) == recorded.run:
        return job
    if not (folder / RunFile.file_name).is_file():
        raise UserError(
            f"cannot resume {run.folder}: the run that it starts from is not at {folder}; name it with --init"
        )
    started = started_from(Run.open(folder), job)
    if not started.start or started.start.parent.checksum != recorded.checksum:
        raise UserError(f"cannot resume {run.folder}: it started from another checkpoint than the best of {folder}")
    return started


def start_notes(job: Job) -> Iterator[str]:
    if not (start := job.start):
        return
    parent = Run.open(start.folder)
    kept, earlier = sum(rows.rows for rows in start.tables.values()), parent.state.layout.tables
    new, dropped = sum(tables_of(job).sizes.values()) - kept, sum(table.rows for table in earlier) - kept
    yield (
        f"starting from step {start.parent.step:,} of {start.folder}: {kept:,} table rows kept, {new:,} new"
        + f", and {dropped:,} dropped, as the data lacks their ids" * bool(dropped)
    )
    for name, keeps in (("optimizer", start.keeps_dense_states), ("table_optimizer", start.keeps_table_states)):
        if not keeps:
            yield f"setting {name} has changed, so its state starts anew"
    for learnt in exposures(parent, job):
        yield f"warning: {start.folder} has learnt from {learnt}, which may score too well"
