"""Applying a run to rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike, as_names, as_paths
from rec_dist.core.outputs import local_path, staged_file
from rec_dist.core.progress import Report, silent

if TYPE_CHECKING:
    from rec_dist.metrics import Metrics


def evaluate(
    run: PathLike,
    *,
    split: str | None = None,
    data: PathLike | None = None,
    by: str | Sequence[str] = (),
    workers: int | None = None,
    device: str = "auto",
    cutoffs: Sequence[int] | str | None = None,
    diversity: float | None = None,
    report: Report = silent,
) -> Metrics:
    """Exact metrics of a run's best checkpoint on a split (by default, test), or on labelled raw rows `data`.

    `data` may also be the prepared folder, if that has moved. `by` names columns to slice a click model's metrics by.
    `cutoffs` and `diversity` are for retrieval models.
    """
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.serving.evaluating import Trial

    settings = {"device": device, "cutoffs": cutoffs, "diversity": diversity}
    trial = Trial.of(Run.open(Path(run)), split, Path(data) if data else None, as_names(by), workers, **settings)
    return launch(trial.evaluate, trial.job, report)


def predict(
    run: PathLike,
    raw: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    keep: Sequence[str] = (),
    device: str = "auto",
    overwrite: bool = False,
    report: Report = silent,
) -> int:
    """Write the click probability of each row of `raw` to a .csv or .parquet file, and return the row count."""
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.preparation.files import RawFiles
    from rec_dist.serving import scoring
    from rec_dist.serving.score_files import check_output

    files, out, keep = RawFiles.find(as_paths(raw)), local_path(out), list(dict.fromkeys(keep))
    check_output(out, files.paths, keep)
    opened = Run.open(Path(run))
    job = scoring.scoring_job(opened, opened.folder, 1, device)
    with staged_file(out, overwrite) as staging:
        return launch(partial(scoring.predict, opened, job, files, staging, out.suffix, keep), job, report)
