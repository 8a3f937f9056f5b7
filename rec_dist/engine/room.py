"""Whether a job's tables fit its hardware, found out before anything is allocated."""

from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.memory import Memory, NoRoomError
from rec_dist.embeddings.plan import Plan
from rec_dist.embeddings.rules import TableOptimizer
from rec_dist.engine.job import Job, torchrec_failure
from rec_dist.tasks.batching import Batcher

DENSE_STATES = {"sgd": 0, "adagrad": 1, "adam": 2}  # numbers that each optimizer keeps for a weight


def check_room(job: Job) -> None:
    """A cluster's head node may be unable to load TorchRec. The workers then find out, before they allocate."""
    if job.placement is None or not torchrec_failure():
        training_plan(job)


def training_plan(job: Job) -> Plan | None:
    """None for the local back end. Either way, raises NoRoomError if the tables do not fit."""
    optimizer = TableOptimizer(job.recipe.train.table_optimizer)
    try:
        if job.placement is None:
            check_local_room(job, tables_of(job), optimizer)
            return None
        from rec_dist.embeddings.planning import plan_tables  # slow to load

        return plan_tables(tables_of(job), optimizer, job.placement)
    except NoRoomError as error:
        raise NoRoomError(f"{error}. These would help: {'; '.join(_remedies(job))}") from None


def tables_of(job: Job) -> Tables:
    """The shapes that the job's task will ask for, from the schema alone."""
    seen, graph = job.recipe.seen(job.schema), job.schema.graph
    batcher, dim = Batcher(seen, job.recipe.train.pooling), job.recipe.model_settings.vector_width(seen)
    if graph:
        return Tables({}, dict.fromkeys(batcher.single_tables, graph.degrees.rows), dim, 0)
    return Tables(batcher.single_tables, batcher.listed_tables, dim, 0)


def local_memory(job: Job, rows: int, width: int, optimizer: TableOptimizer) -> Memory:
    numbers = width + sum(optimizer.state_widths(width).values())
    if optimizer.rule == "dense":
        numbers += width * (1 + DENSE_STATES[job.recipe.train.optimizer])  # with the gradient
    return Memory.on(job.device, 4 * numbers * rows)


def check_local_room(job: Job, tables: Tables, optimizer: TableOptimizer) -> None:
    needed = local_memory(job, sum(tables.sizes.values()), tables.width, optimizer)
    if not needed.fits(job.room):
        raise NoRoomError(
            f"the tables do not fit: a whole copy, with any optimizer state, takes {needed.text(needed)}, "
            f"and a worker has {job.room.text(needed)} for it"
        )


def _remedies(job: Job) -> list[str]:
    settings = job.recipe.train
    in_host_memory = settings.table_memory == "host" or bool(job.placement and job.placement.spills)
    applies = {
        "more workers on more machines" if job.device == "cpu" else "more workers": True,
        "backend=sharded": job.placement is None and job.workers > 1,
        "table_optimizer=rowwise_adagrad": settings.table_optimizer not in ("rowwise_adagrad", "sgd"),
        "table_precision=fp16": settings.table_precision == "fp32",
        "table_memory=host": job.device == "cuda" and not in_host_memory,
        "a lower cache_share": in_host_memory,
        "a smaller dim": "dim" in job.recipe.model_values,
        "a higher --min-count in `prepare`": True,
    }
    return [remedy for remedy in applies if applies[remedy]]
