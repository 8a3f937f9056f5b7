"""Whether the whole stack computes the right thing on this machine's devices."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report, silent
from rec_dist.launchers import connected, launch

if TYPE_CHECKING:
    from rec_dist.engine.trials import Outcome

_CPU_WORKERS = 2


@dataclass(frozen=True)
class CheckResult:
    device: str
    workers: int
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.status != "failed" for outcome in self.outcomes)


def check(*, workers: int | None = None, device: str = "auto", report: Report = silent) -> CheckResult:
    """Train small models under each sharding and table option, on all GPUs or else on two CPU workers."""
    from rec_dist.core.hardware import Hardware
    from rec_dist.core.settings import refuse_unknown
    from rec_dist.engine.job import torchrec_failure
    from rec_dist.engine.trials import Outcome, Prepared, prepare_trials, read_outcomes, run_trials

    refuse_unknown([device], ["auto", "cpu", "cuda"], "device")
    with connected(None) as started, TemporaryDirectory() as scratch:
        hardware, folder = started or Hardware.here(), Path(scratch)
        if hardware.started and (hardware.ranks_per_node or 0) < hardware.started:
            raise UserError("check runs on one node at a time")
        if device == "auto":
            device = "cuda" if hardware.gpus else "cpu"
        if workers is None:
            workers = hardware.started or (device == "cuda" and hardware.gpus) or _CPU_WORKERS
        if failure := torchrec_failure():
            detail = f"{failure}; `rec-dist doctor` tells how to mend that"
            return CheckResult(device, workers, [Outcome(name="loading TorchRec", status="failed", detail=detail)])
        every = prepare_trials(folder, device, workers, hardware)
        trials = [trial for trial in every if isinstance(trial, Prepared)]
        group = next(job for trial in trials for job in trial.jobs if job.placement)
        try:
            launch(partial(run_trials, trials, folder), group, report)
            crash = None
        except Exception as error:  # whatever the stack raises is this command's finding
            crash = f"{type(error).__name__}: {error}"
        outcomes = read_outcomes(folder, len(trials))
    left = [trial.trial.name for trial in trials[len(outcomes) :]]
    if crash:
        outcomes.append(Outcome(name=left[0] if left else "stopping the workers", status="failed", detail=crash))
        outcomes += [Outcome(name=name, status="skipped", detail="the workers had stopped") for name in left[1:]]
    return CheckResult(device, workers, outcomes + [outcome for outcome in every if isinstance(outcome, Outcome)])
