"""Looking for leakage in prepared data, and measuring what it is worth."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike
from rec_dist.api.scoring import evaluate
from rec_dist.api.training import train
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report, silent
from rec_dist.core.storage import Location, locate

if TYPE_CHECKING:
    from rec_dist.core.findings import Audit, Measurement
    from rec_dist.core.schema import Schema

_MODEL = "deepfm"


def audit(data: PathLike, *, measure: bool = False, report: Report = silent) -> Audit:
    """Look in prepared `data` for what makes held-out scores too good. The result's `findings` are the leaks.

    With `measure`, if there are any, train a small model with and without them.
    """
    from rec_dist.auditing import audit_data
    from rec_dist.core.schema import Schema

    folder = locate(data)
    schema = Schema.load(folder)
    if measure and schema.sequences:
        raise UserError("--measure is for click logs: for users' histories, train on both splits and see")
    result = audit_data(folder, schema)
    if measure and result.findings:
        return result.model_copy(update={"measurement": _measure(folder, schema, result, report)})
    if measure:
        report(Message("there is no leak to measure"))
    return result


def _measure(folder: Location, schema: Schema, result: Audit, report: Report) -> Measurement:
    from rec_dist.auditing.resplitting import write_both_splits
    from rec_dist.auditing.stored import StoredLog
    from rec_dist.core.findings import Measurement

    def progress_only(event: Progress | Message) -> None:
        if isinstance(event, Progress):
            report(event)

    def auc(data: Path) -> float:
        report(Message(f"training a small {_MODEL} on the {data.name} split"))
        run = data.with_suffix(".run")
        train(data, _MODEL, run, workers=1, report=progress_only, dim=8, hidden=[64])
        metrics = evaluate(run, split="test" if schema.splits["test"].rows else "valid", workers=1)
        if (value := metrics.as_dict()["auc"]) is None:
            raise UserError(f"--measure: the {data.name} split's held-out rows all have one label, and so no AUC")
        return float(value)

    with TemporaryDirectory() as scratch:
        leaking, clean = Path(scratch, "leaking"), Path(scratch, "clean")
        write_both_splits(StoredLog(folder, schema), result, leaking, clean)
        return Measurement(model=_MODEL, leaking_auc=auc(leaking), clean_auc=auc(clean))
