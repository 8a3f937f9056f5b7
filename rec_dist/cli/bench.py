from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress, table_lines
from rec_dist.cli.options import WORKLOADS, Address, Config, Json, Model, Overwrite, Set, settings_of
from rec_dist.core.printing import size_text

if TYPE_CHECKING:
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.sweeps import Sweep

_SHAPE_HELP = "Alter the workload: fields, multi_valued, history, rows or ids=uniform."
_SCALING_NOTE = (
    "Efficiency is a worker's speed against its speed among the fewest workers: at the same batch (strong), or with "
    "the same rows for each worker (weak)."
)


def bench(
    model: Model,
    workload: Annotated[str | None, Option(help=f"{WORKLOADS}. Default: by the model.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help=_SHAPE_HELP)] = None,
    data: Annotated[str | None, Option(help="A prepared folder, in place of a workload.")] = None,
    seconds: Annotated[float, Option(min=0, max=86_400, help="About how long to time each job.")] = 10,
    workers: Annotated[
        str | None, Option(metavar="N,...", help="Default: one per GPU, or 1. Several: a sweep.")
    ] = None,
    batch_sizes: Annotated[str | None, Option(metavar="N,...", help="Sweep these.")] = None,
    trace: Annotated[str | None, Option(metavar="FILE", help="Write torch's profile of a few steps.")] = None,
    address: Address = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure training throughput, where a step's time goes, and how it scales."""
    from rec_dist.core.settings import parse_assignments
    from rec_dist.engine.sweeps import Sweep

    settings = settings_of(api.bench, assignments)
    with show_progress() as report:
        result = api.bench(
            model,
            workload=workload,
            shape=parse_assignments(shape or [], "--shape"),
            data=data,
            seconds=seconds,
            workers=workers,
            batch_sizes=batch_sizes,
            trace=trace,
            overwrite=overwrite,
            address=address,
            config=config,
            report=report,
            **settings,
        )
    if isinstance(result, Sweep):
        values = {"results": list(map(_values, result.results)), "scaling": list(map(asdict, result.scaling))}
        print_result(as_json, values, *_sweep_lines(result))
    else:
        written = [f"\n{trace}: a trace for Perfetto or chrome://tracing"] if trace else []
        print_result(as_json, _values(result), *_lines(result), *written)


def _values(result: BenchResult) -> dict[str, Any]:
    return {name: value for name, value in asdict(result).items() if name != "trace"}


def _lines(result: BenchResult) -> list[str]:
    spread = f"{result.slowest_rows_per_s:,.0f} to {result.fastest_rows_per_s:,.0f}"
    lines = [f"{result.rows_per_s:,.0f} rows/s (rounds: {spread})", f"peak memory of a worker: {_memory(result)}"]
    if result.machine_gflops:
        lines.append(
            f"matrix products: {result.product_gflops:,.0f} GFLOP/s, {result.product_share:.0%} of the "
            f"{result.machine_gflops:,.0f} measured here in {result.precision}"
        )
    total = sum(result.stage_seconds.values())
    rows = [[stage, f"{1e3 * took:,.2f}", f"{took / total:.0%}"] for stage, took in result.stage_seconds.items()]
    return lines + table_lines(["stage", "ms a step", "share"], rows)


def _sweep_lines(sweep: Sweep) -> list[str]:
    headings = ["workers", "threads", "tables", "batch", "precision", "rows/s", "spread", "products", "peak memory"]
    rows = [
        [
            str(result.workers),
            str(result.threads),
            result.backend,
            f"{result.batch_size:,}",
            result.precision,
            f"{result.rows_per_s:,.0f}",
            f"{(result.fastest_rows_per_s - result.slowest_rows_per_s) / result.rows_per_s:.0%}",
            f"{result.product_share:.0%}" if result.product_share else "",
            _memory(result),
        ]
        for result in sweep.results
    ]
    lines = table_lines(headings, rows)[1:]
    if not sweep.scaling:
        return lines
    rows = [[step.kind, f"{step.batch_size:,}", str(step.workers), f"{step.efficiency:.0%}"] for step in sweep.scaling]
    return lines + table_lines(["scaling", "from batch", "workers", "efficiency"], rows, _SCALING_NOTE)


def _memory(result: BenchResult) -> str:
    gpu = f", and {size_text(1e6 * result.peak_gpu_memory_mb)} on its GPU" if result.peak_gpu_memory_mb else ""
    return size_text(1e6 * result.peak_memory_mb) + gpu
