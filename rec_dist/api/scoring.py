"""Applying a run to rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rec_dist.api.paths import PathLike, as_locations, as_names, if_given
from rec_dist.core.errors import UserError
from rec_dist.core.outputs import staged_file
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate
from rec_dist.launchers.connection import cluster_for
from rec_dist.preparation.files import absolute

if TYPE_CHECKING:
    from rec_dist.metrics import Metrics
    from rec_dist.serving.predictions import WrittenScores


def evaluate(
    run: PathLike,
    *,
    split: str | None = None,
    data: PathLike | None = None,
    by: str | Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    cutoffs: Sequence[int] | str | None = None,
    diversity: float | None = None,
    report: Report = silent,
    **settings: Any,
) -> Metrics:
    """Exact metrics of a run's best checkpoint on a split (by default, test), or on labelled raw rows `data`.

    `data` may also be the prepared folder, if that has moved. `by` names columns to slice a click model's metrics by.
    `cutoffs` and `diversity` are for retrieval models. `settings` are those of tables and workers, such as `sharding`.
    """
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import connected, launch
    from rec_dist.serving.evaluating import Trial
    from rec_dist.serving.scoring import machine_settings

    settings = machine_settings(settings) | {"device": device, "cutoffs": cutoffs, "diversity": diversity}
    opened, rows = Run.open(locate(run)), if_given(data)
    address = cluster_for(address, workers)
    with connected(address) as hardware:
        trial = Trial.of(opened, split, rows, as_names(by), workers, hardware=hardware, **settings)
        return launch(trial.evaluate, trial.job, report, address, shared=trial.shared)


def predict(
    run: PathLike,
    raw: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    keep: str | Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> WrittenScores:
    """Write the click probability of each row of `raw`, by a run or an export, to a .csv or .parquet file.

    The result counts the rows and, by column, the ids that the model does not know.
    """
    from rec_dist.preparation.frames import is_in_memory
    from rec_dist.serving.loaded import LoadedModel, is_export

    if is_in_memory(raw):
        raise UserError("predict goes from files to a file: for rows in memory, use load(run).predict(rows)")
    folder, file = locate(run), locate(out)
    keep = list(dict.fromkeys(as_names(keep)))
    if is_export(folder):
        if workers not in (None, 1) or address or settings:
            raise UserError(
                f"{run} is an export, which scores in this process: --workers, --address and --set need a run"
            )
        return LoadedModel(folder, device).write_scores(as_locations(raw), file, keep, overwrite, report)

    from rec_dist.engine.runs import Run
    from rec_dist.launchers import connected, launch
    from rec_dist.serving import scoring
    from rec_dist.serving.predictions import check_scores_raw_rows
    from rec_dist.serving.raw_rows import RawRows
    from rec_dist.serving.score_files import check_output

    opened = Run.open(folder)
    check_scores_raw_rows(opened.folder, opened.schema)
    address = cluster_for(address, workers)
    with connected(address) as hardware:
        job = scoring.scoring_job(
            opened, opened.folder, workers, device, hardware, **scoring.machine_settings(settings)
        )
        rows = RawRows.find(as_locations(raw), job.workers, bool(address))
        check_output(file, rows.files.paths, keep)
        with staged_file(absolute(file), overwrite) as staging:
            shared = [opened.folder / opened.schema.file_name]
            if address:  # or a worker could leave the scores on a disk of its own
                staging.write_text(str(staging))
                shared.append(staging)
            work = partial(scoring.predict, opened, job, rows, staging, file.suffix, keep)
            return launch(work, job, report, address, shared=shared)
