from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress, table_lines
from rec_dist.cli.options import WORKLOADS, Config, Json, Model, Set, settings_of
from rec_dist.core.printing import size_text

if TYPE_CHECKING:
    from rec_dist.engine.forecast import Forecast


def plan(
    model: Model,
    data: Annotated[str | None, Argument(help="A folder made by `prepare`.")] = None,
    workload: Annotated[str | None, Option(help=f"In place of DATA: {WORKLOADS}.")] = None,
    workers: Annotated[int | None, Option(help="Default: one per GPU of this machine, or 1.")] = None,
    gpu_memory: Annotated[float | None, Option(metavar="GB", help="Plan for GPUs of this size.")] = None,
    host_memory: Annotated[float | None, Option(metavar="GB", help="Plan for nodes of this size.")] = None,
    workers_per_node: Annotated[int | None, Option(help="Default: 8 with --gpu-memory, else all.")] = None,
    config: Config = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Show where the tables would go, with each worker's memory and traffic, or why they do not fit. Needs no GPU."""
    from rec_dist.embeddings.memory import NoRoomError

    settings = settings_of(api.plan, assignments)
    try:
        with show_progress() as report:
            result = api.plan(
                data,
                model,
                workload=workload,
                workers=workers,
                gpu_memory=gpu_memory,
                host_memory=host_memory,
                workers_per_node=workers_per_node,
                config=config,
                report=report,
                **settings,
            )
    except NoRoomError as error:
        if as_json:
            print_result(as_json, {"fits": False, "reason": str(error)})
        raise
    print_result(as_json, {"fits": True} | asdict(result), *_lines(result))


def _lines(result: "Forecast") -> Iterator[str]:
    from rec_dist.embeddings.memory import Memory

    used = sum((worker.memory for worker in result.workers), Memory())
    kinds = {kind: name for kind, name in {"gpu": "GPU memory", "host": "host memory"}.items() if getattr(used, kind)}

    def sizes(memory: Memory) -> list[str]:
        return [size_text(getattr(memory, kind)) for kind in kinds]

    yield f"{result.job}; rows of {result.width:,} numbers"
    tables = [
        [table.table, f"{table.rows:,}", table.sharding, _ranges(table.workers), *sizes(table.memory)]
        for table in sorted(result.tables, key=lambda table: -table.rows)
    ]
    yield from table_lines(["table", "rows", "sharding", "workers", *kinds.values()], tables)
    alike: dict[tuple[str, ...], list[int]] = {}
    for rank, worker in enumerate(result.workers):
        alike.setdefault((*sizes(worker.memory), size_text(worker.exchanged_bytes)), []).append(rank)
    yield from table_lines(
        ["workers", *kinds.values(), "sends each step"],
        [[_ranges(ranks), *cells] for cells, ranks in alike.items()],
        f"Memory is that of tables with their optimizer's state. For them, a worker has {result.room.text(used)}. "
        f"Besides, each holds {size_text(result.dense_bytes)} for dense layers, and sends "
        f"{size_text(result.summed_bytes)} each step to sum gradients. Traffic is an estimate from one batch.",
    )


def _ranges(numbers: Sequence[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
