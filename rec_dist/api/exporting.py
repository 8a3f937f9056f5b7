"""Taking a model out of its run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike, if_given
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate

if TYPE_CHECKING:
    from rec_dist.exporting.pipeline import ExportResult


def export(
    run: PathLike,
    out: PathLike,
    *,
    tables: str = "fp32",
    data: PathLike | None = None,
    overwrite: bool = False,
    report: Report = silent,
) -> ExportResult:
    """Write a run's best checkpoint as a folder that scores without torch, Ray and TorchRec.

    `tables` of "fp16" or "int8" are smaller. What they change is measured on the prepared folder's held-out rows;
    `data` names it if it has moved.
    """
    from rec_dist.engine.runs import Run
    from rec_dist.exporting import pipeline

    return pipeline.export(Run.open(locate(run)), locate(out), tables, if_given(data), overwrite, report)
