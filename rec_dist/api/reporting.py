"""Setting runs side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike, as_names, as_paths
from rec_dist.core.errors import UserError
from rec_dist.core.outputs import local_path, staged_file
from rec_dist.core.progress import Report, silent

if TYPE_CHECKING:
    from rec_dist.engine.runs import Run
    from rec_dist.reports.comparing import Comparison
    from rec_dist.serving.evaluating import Trial


def compare(
    runs: Sequence[PathLike],
    *,
    split: str | None = None,
    data: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
    report: Report = silent,
) -> Comparison:
    """Quality, speed and size of runs that share their test rows, or on labelled raw rows `data`, with paired tests.

    `data` may also be the prepared folder, if that has moved. Without test rows, the default is validation's.
    """
    from rec_dist.reports.comparing import named_runs, refuse_unlike

    opened = named_runs(as_paths(runs))
    if len(opened) < 2:
        raise UserError("compare takes two runs or more: for one, use `rec-dist evaluate`")
    refuse_unlike(_alike(opened, split, data), split)
    return _compared(_trials(opened, split, data, (), workers, device), report)


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike = "report.html",
    *,
    split: str | None = None,
    data: PathLike | None = None,
    by: str | Sequence[str] | None = None,
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    report: Report = silent,
) -> list[Comparison]:
    """Write one self-contained HTML page about the runs, and return a comparison for each set of test rows among them.

    `by` names the columns to slice by. The default is a few fields with few values.
    """
    from rec_dist.reports.comparing import named_runs
    from rec_dist.reports.page import page

    out, opened = local_path(out), named_runs(as_paths(runs))
    if out.suffix not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out {out}: name a file that ends in .html")
    columns = None if by is None else as_names(by)
    alike = [_trials(some, split, data, columns, workers, device) for some in _alike(opened, split, data)]
    with staged_file(out, overwrite) as staging:
        comparisons = [_compared(some, report) for some in alike]
        staging.write_text(page(comparisons, opened), encoding="utf-8")
    return comparisons


def _alike(runs: dict[str, Run], split: str | None, data: PathLike | None) -> list[dict[str, Run]]:
    from rec_dist.reports.comparing import by_rows
    from rec_dist.serving.evaluating import is_raw

    return [runs] if data and is_raw(Path(data)) else by_rows(runs, split)


def _trials(
    runs: dict[str, Run],
    split: str | None,
    data: PathLike | None,
    by: Sequence[str] | None,
    workers: int | None,
    device: str,
) -> dict[str, Trial]:
    from rec_dist.engine.plans import usual_split
    from rec_dist.serving.evaluating import Trial, is_raw
    from rec_dist.serving.slices import usual_columns

    folder, trials = Path(data) if data else None, {}
    cutoffs = sorted({cutoff for run in runs.values() for cutoff in run.file.recipe.values.get("cutoffs", ())})
    for name, run in runs.items():
        own_split = split if split or is_raw(folder) else usual_split(run.schema)
        settings = {"device": device, "cutoffs": cutoffs if run.schema.for_retrieval else None}
        trials[name] = Trial.of(
            run, own_split, folder, usual_columns(run.schema) if by is None else by, workers, **settings
        )
    return trials


def _compared(trials: dict[str, Trial], report: Report) -> Comparison:
    from rec_dist.launchers import launch
    from rec_dist.reports import comparing

    return launch(partial(comparing.compare, trials), next(iter(trials.values())).job, report)
