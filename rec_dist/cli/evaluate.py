"""The commands that judge runs: evaluate, compare and report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress, table_lines
from rec_dist.cli.options import Address, Device, Diversity, Json, Overwrite, Run, Workers, settings_of
from rec_dist.core.printing import printable

if TYPE_CHECKING:
    from rec_dist.reports.comparing import Comparison

Runs = Annotated[list[str], Argument(help="Folders made by `train`.")]
Split = Annotated[str | None, Option(help="train, valid or test (default).")]
Data = Annotated[str | None, Option(help="Labelled raw rows, or the prepared folder if it has moved.")]
By = Annotated[str | None, Option(metavar="COL,COL", help="Also give the metrics for each value of these columns.")]
MachineSet = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of tables or workers, such as sharding.")
]


def evaluate(
    run: Run,
    split: Split = None,
    data: Data = None,
    by: By = None,
    workers: Workers = None,
    address: Address = None,
    cutoffs: Annotated[
        str | None,
        Option(
            metavar="K,K", help="List lengths, for retrieval. Default: the run's: 20,50, or for kgat and bpr-mf 20,100."
        ),
    ] = None,
    diversity: Diversity = None,
    device: Device = "auto",
    assignments: MachineSet = None,
    as_json: Json = False,
) -> None:
    """Exact metrics of a run's best checkpoint, with 95% intervals."""
    from rec_dist.reports.tables import metrics_tables

    with show_progress() as report:
        metrics = api.evaluate(
            run,
            split=split,
            data=data,
            by=by or (),
            workers=workers,
            address=address,
            device=device,
            cutoffs=cutoffs,
            diversity=diversity,
            report=report,
            **settings_of(api.evaluate, assignments),
        )
    tables = [line for table in metrics_tables(metrics) for line in table_lines(*table)]
    print_result(as_json, metrics.as_dict(), f"{metrics.origin}: {metrics}", *tables)


def compare(
    runs: Runs,
    split: Split = None,
    data: Data = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = "auto",
    assignments: MachineSet = None,
    as_json: Json = False,
) -> None:
    """Quality, speed and size of several runs, and whether their differences exceed noise."""
    with show_progress() as report:
        comparison = api.compare(
            runs,
            split=split,
            data=data,
            workers=workers,
            address=address,
            device=device,
            report=report,
            **settings_of(api.compare, assignments),
        )
    print_comparison(as_json, comparison)


def write_report(
    runs: Runs,
    out: Annotated[str, Option(help="The page to write.")] = "report.html",
    split: Split = None,
    data: Data = None,
    by: By = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = "auto",
    assignments: MachineSet = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page: metrics, curves, slices, audit, sharding, speed and settings."""
    with show_progress() as report:
        comparisons = api.report(
            runs,
            out,
            split=split,
            data=data,
            by=by,
            workers=workers,
            address=address,
            device=device,
            overwrite=overwrite,
            report=report,
            **settings_of(api.report, assignments),
        )
    lines = []
    for comparison in comparisons:
        names = ", ".join(entry.run for entry in comparison.entries)
        lines += [f"{out}: {names} on {comparison.lead.origin}", *_warning_lines(comparison)]
    print_result(as_json, {"out": out, "comparisons": [one.as_dict() for one in comparisons]}, *lines)


def print_comparison(as_json: bool, comparison: Comparison) -> None:
    from rec_dist.reports.tables import comparison_table

    heading = f"{comparison.lead.origin}: {comparison.lead.extent}"
    table = table_lines(*comparison_table(comparison))
    print_result(as_json, comparison.as_dict(), heading, *table, *_warning_lines(comparison))


def _warning_lines(comparison: Comparison) -> list[str]:
    return [f"warning: {printable(warning)}" for warning in comparison.warnings]
