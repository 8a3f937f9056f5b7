"""What a job would hold and send on each worker, worked out without its hardware."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.batch import Ids
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.memory import Memory
from rec_dist.embeddings.plan import Plan
from rec_dist.embeddings.rules import TableOptimizer
from rec_dist.embeddings.traffic import exchanged_bytes, summed_bytes
from rec_dist.engine.job import Job
from rec_dist.engine.network import task_of
from rec_dist.engine.room import DENSE_STATES, local_memory, training_plan


@dataclass(frozen=True)
class TableForecast:
    table: str
    rows: int
    sharding: str
    workers: list[int]  # those that hold some or all of it
    memory: Memory  # on all of them together, with optimizer state


@dataclass(frozen=True)
class WorkerForecast:
    memory: Memory  # of tables, with optimizer state
    exchanged_bytes: int  # sent in a step: ids, rows and their gradients


@dataclass(frozen=True)
class Forecast:
    job: str
    backend: str
    batch_size: int
    width: int  # of a table's row
    tables: list[TableForecast]
    workers: list[WorkerForecast]
    room: Memory  # for tables, on each worker
    dense_bytes: int  # on each worker: weights, gradients and optimizer state
    summed_bytes: int  # sent by each worker in a step, to add up gradients of dense layers and whole copies of tables


def forecast(job: Job, report: Report) -> Forecast:
    """The placement is the one that training would use. Traffic follows from the ids of one worker's first batch."""
    plan, settings = training_plan(job), job.recipe.train
    task = task_of(job.fitted(report), Ranks())
    samples = task.samples("train", -(-job.batch_size // job.workers), settings.seed)
    [columns] = samples.batches(0, 1)
    ids = _by_table(task.batch(columns).ids, task.tables)
    tables, workers, summed_rows = _sharded(plan, ids) if plan else _local(job, task.tables, ids)
    weight_bytes = sum(parameter.nbytes for parameter in task.parameters())
    return Forecast(
        job=str(job),
        backend=job.backend,
        batch_size=job.batch_size,
        width=task.tables.width,
        tables=tables,
        workers=workers,
        room=job.room,
        dense_bytes=weight_bytes * (2 + DENSE_STATES[settings.optimizer]),
        summed_bytes=summed_bytes(weight_bytes + 4 * summed_rows * task.tables.width, job.workers),
    )


_ByTable = dict[str, NDArray[np.int32]]
_Parts = tuple[list[TableForecast], list[WorkerForecast], int]  # last, the table rows whose gradients all ranks sum


def _by_table(ids: Ids, tables: Tables) -> _ByTable:
    return {table: part.numpy() for table, part in tables.ids_by_table(ids).items()}


def _sharded(plan: Plan, ids: _ByTable) -> _Parts:
    tables = []
    for table, rows in plan.tables.sizes.items():
        sharding, workers = plan.sharding_of(table)
        tables.append(TableForecast(table, rows, sharding, list(workers), sum(plan.memory_by_rank(table), Memory())))
    by_rank = list(map(WorkerForecast, plan.memory_by_rank(), exchanged_bytes(plan, ids)))
    return tables, by_rank, sum(plan.replicated.values())


def _local(job: Job, shapes: Tables, ids: _ByTable) -> _Parts:
    """Each worker sends its ids and their gradients to every other or, with `dense`, all sum the whole tables'."""
    optimizer, workers, rows = TableOptimizer(job.recipe.train.table_optimizer), job.workers, sum(shapes.sizes.values())
    each_row = local_memory(job, 1, shapes.width, optimizer)
    tables = [
        TableForecast(table, size, "local", list(range(workers)), each_row * (size * workers))
        for table, size in shapes.sizes.items()
    ]
    if optimizer.rule == "dense":
        return tables, [WorkerForecast(each_row * rows, 0)] * workers, rows
    sent = (workers - 1) * sum(map(len, ids.values())) * 4 * (1 + shapes.width)
    return tables, [WorkerForecast(each_row * rows, sent)] * workers, 0
