from dataclasses import asdict
from typing import Annotated

from typer import Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import WORKLOADS, Address, Config, Json, Model, Set, Workers, settings_of


def bench(
    model: Model,
    workload: Annotated[
        str | None,
        Option(help=f"{WORKLOADS}. Default: by the model."),
    ] = None,
    data: Annotated[str | None, Option(help="A prepared folder, in place of a workload.")] = None,
    seconds: Annotated[float, Option(min=0, max=86_400, help="About how long to measure.")] = 10,
    workers: Workers = None,
    address: Address = None,
    config: Config = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Measure training throughput."""
    settings = settings_of(api.bench, assignments)
    with show_progress() as report:
        result = api.bench(
            model,
            workload=workload,
            data=data,
            seconds=seconds,
            workers=workers,
            address=address,
            config=config,
            report=report,
            **settings,
        )
    spread = f"{result.slowest_rows_per_s:,.0f} to {result.fastest_rows_per_s:,.0f}"
    text = f"{result.rows_per_s:,.0f} rows/s (rounds: {spread}); peak memory {result.peak_memory_mb:,.0f} MB"
    print_result(as_json, asdict(result), text)
