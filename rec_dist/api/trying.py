"""Finding out whether an installation works."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rec_dist.api.preparing import prepare
from rec_dist.api.scoring import evaluate
from rec_dist.api.training import train
from rec_dist.core.progress import Message, Report, silent

if TYPE_CHECKING:
    from rec_dist.diagnosis import Diagnosis
    from rec_dist.metrics import Metrics

DEMO_ROWS = 200_000


def demo(*, model: str = "deepfm", workers: int | None = None, report: Report = silent) -> Metrics:
    """Generate, prepare, train and test on synthetic rows, in a temporary folder. By default, on two workers."""
    import torch

    from rec_dist.preparation.synthetic import write_synthetic_criteo

    workers = 2 if workers is None else workers
    device = "cuda" if torch.cuda.device_count() >= workers > 0 else "cpu"
    with TemporaryDirectory() as scratch:
        raw, data, run = (Path(scratch, name) for name in ("synthetic.txt", "data", "run"))
        report(Message(f"generating {DEMO_ROWS:,} synthetic rows in Criteo's format, with a planted signal"))
        write_synthetic_criteo(raw, DEMO_ROWS)
        prepare("criteo", raw, data, report=report)
        train(data, model, run, workers=workers, report=report, device=device, epochs=2)
        return evaluate(run, workers=1, report=report)


def doctor() -> Diagnosis:
    """What is installed, what does not fit together, and the commands that mend it."""
    from rec_dist.diagnosis import diagnose

    return diagnose()
