"""Resident memory of a small run at epochs 3 and 30, with a checkpoint in each. It is to grow by less than 10%."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from commands import REC_DIST, run

import rec_dist
from rec_dist.core.progress import Message
from rec_dist.preparation.synthetic import write_synthetic_criteo

with TemporaryDirectory() as scratch:
    raw, data, resident = Path(scratch, "rows.txt"), Path(scratch, "data"), []
    write_synthetic_criteo(raw, 50_000)
    run(*REC_DIST, "prepare", "criteo", raw, "--out", data)  # apart, so that it leaves no free heap to hide growth in

    def note(event):
        if isinstance(event, Message) and ".00: validation" in event.text:
            resident.append(psutil.Process().memory_info().rss / 1e6)

    rec_dist.train(data, "deepfm", Path(scratch, "run"), epochs=30, patience=99, checkpoint_steps=150, report=note)
growth = resident[29] / resident[2] - 1
print(f"epoch 3: {resident[2]:.0f} MB, epoch 30: {resident[29]:.0f} MB, {growth:+.1%}")
sys.exit(growth >= 0.1)
