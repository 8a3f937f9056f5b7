"""Applying a run to rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike, as_paths
from rec_dist.core.errors import UserError
from rec_dist.core.outputs import local_path, staged_file
from rec_dist.core.progress import Report, silent

if TYPE_CHECKING:
    from rec_dist.metrics import Metrics


def evaluate(
    run: PathLike,
    *,
    split: str | None = None,
    data: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
    cutoffs: Sequence[int] | str | None = None,
    diversity: float | None = None,
    report: Report = silent,
) -> Metrics:
    """Exact metrics of a run's best checkpoint on a split (by default, test), or on labelled raw rows `data`.

    `data` may also be the prepared folder, if that has moved. `cutoffs` and `diversity` are for retrieval models.
    """
    from rec_dist.core.schema import SPLITS, Schema
    from rec_dist.core.settings import refuse_unknown
    from rec_dist.data.shards import check_shards
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.preparation.files import RawFiles
    from rec_dist.serving import scoring

    opened = Run.open(Path(run))
    if data is not None and not Path(data, Schema.file_name).exists():
        if split is not None or workers not in (None, 1):
            raise UserError("a raw file is evaluated whole, by one worker: leave out --split and --workers")
        job = scoring.scoring_job(opened, opened.folder, 1, device, cutoffs=cutoffs, diversity=diversity)
        return launch(partial(scoring.evaluate_raw, opened, job, RawFiles.find([Path(data)])), job, report)
    split = split or "test"
    refuse_unknown([split], SPLITS, "split")
    folder = opened.find_data(Path(data) if data else None)
    job = scoring.scoring_job(opened, folder, workers, device, cutoffs=cutoffs, diversity=diversity)
    if not job.schema.splits[split].rows:
        raise UserError(f"{folder} has no {split} rows")
    check_shards(folder, job.schema, [split])
    return launch(partial(scoring.evaluate_split, opened, job, split), job, report)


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
