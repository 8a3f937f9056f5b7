"""Setting runs side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rec_dist.api.paths import PathLike, as_locations, as_names, if_given
from rec_dist.core.errors import UserError
from rec_dist.core.outputs import staged_file
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import Location, locate
from rec_dist.launchers.connection import cluster_for

if TYPE_CHECKING:
    from rec_dist.core.hardware import Hardware
    from rec_dist.engine.runs import Run
    from rec_dist.reports.comparing import Comparison
    from rec_dist.serving.evaluating import Trial


def compare(
    runs: Sequence[PathLike],
    *,
    split: str | None = None,
    data: PathLike | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    report: Report = silent,
    **settings: Any,
) -> Comparison:
    """Quality, speed and size of runs that share their test rows, or on labelled raw rows `data`, with paired tests.

    `data` may also be the prepared folder, if that has moved. Without test rows, the default is validation's.
    """
    from rec_dist.launchers import connected
    from rec_dist.reports.comparing import named_runs, refuse_unlike

    opened, rows = named_runs(as_locations(runs)), if_given(data)
    if len(opened) < 2:
        raise UserError("compare takes two runs or more: for one, use `rec-dist evaluate`")
    refuse_unlike(_alike(opened, split, rows), split)
    address = cluster_for(address, workers)
    with connected(address) as hardware:
        return _compared(_trials(opened, split, rows, (), workers, device, hardware, settings), report, address)


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike = "report.html",
    *,
    split: str | None = None,
    data: PathLike | None = None,
    by: str | Sequence[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> list[Comparison]:
    """Write one self-contained HTML page about the runs, and return a comparison for each set of test rows among them.

    `by` names the columns to slice by. The default is a few fields with few values.
    """
    from rec_dist.launchers import connected
    from rec_dist.reports.comparing import named_runs
    from rec_dist.reports.page import page

    file, opened = locate(out), named_runs(as_locations(runs))
    if file.suffix not in (".html", ".htm") or file.is_dir():
        raise UserError(f"--out {out}: name a file that ends in .html")
    columns, rows = None if by is None else as_names(by), if_given(data)
    address = cluster_for(address, workers)
    with staged_file(file, overwrite) as staging, connected(address) as hardware:
        alike = [
            _trials(some, split, rows, columns, workers, device, hardware, settings)
            for some in _alike(opened, split, rows)
        ]
        comparisons = [_compared(some, report, address) for some in alike]
        staging.write_text(page(comparisons, opened), encoding="utf-8")
    return comparisons


def _alike(runs: dict[str, Run], split: str | None, data: Location | None) -> list[dict[str, Run]]:
    from rec_dist.reports.comparing import by_rows
    from rec_dist.serving.evaluating import is_raw

    return [runs] if is_raw(data) else by_rows(runs, split)


def _trials(
    runs: dict[str, Run],
    split: str | None,
    data: Location | None,
    by: Sequence[str] | None,
    workers: int | None,
    device: str,
    hardware: Hardware | None,
    given: dict[str, Any],
) -> dict[str, Trial]:
    from rec_dist.engine.plans import usual_split
    from rec_dist.serving.evaluating import Trial, is_raw
    from rec_dist.serving.scoring import machine_settings
    from rec_dist.serving.slices import usual_columns

    trials = {}
    cutoffs = sorted({cutoff for run in runs.values() for cutoff in run.file.recipe.values.get("cutoffs", ())})
    for name, run in runs.items():
        own_split = split if split or is_raw(data) else usual_split(run.schema)
        settings = machine_settings(given) | {
            "device": device,
            "hardware": hardware,
            "cutoffs": cutoffs if run.schema.for_retrieval else None,
        }
        trials[name] = Trial.of(
            run, own_split, data, usual_columns(run.schema) if by is None else by, workers, **settings
        )
    return trials


def _compared(trials: dict[str, Trial], report: Report, address: str | None) -> Comparison:
    from rec_dist.launchers import launch
    from rec_dist.reports import comparing

    job, shared = next(iter(trials.values())).job, [file for trial in trials.values() for file in trial.shared]
    return launch(partial(comparing.compare, trials), job, report, address, shared=shared)
