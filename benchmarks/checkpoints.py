"""The share of a failure-free run that checkpoints take, as the loop measures it.

    python benchmarks/checkpoints.py FOLDER [CASE...]

FOLDER, whose disk is the one tested, keeps the generated data for the next time.
"""

import sys
import time
from pathlib import Path

import rec_dist
from rec_dist.core.storage import remove_folder
from rec_dist.engine.runs import Run
from rec_dist.preparation.synthetic import write_synthetic_criteo

LARGE = {"hash_buckets": 250_000}
CASES = {  # rows, and the settings to prepare and to train with
    "tiny": (200_000, {}, {}),
    "small": (1_000_000, {}, {"epochs": 3}),
    "large": (1_000_000, LARGE, {"epochs": 1}),
    # Tables of that size come from far more rows, so validations lie further apart.
    "large-long": (1_000_000, LARGE, {"epochs": 8, "validations_per_epoch": 0.125}),
}


def prepared(folder, rows, settings):
    raw, data = folder / f"{rows}.txt", folder / "-".join(["data", str(rows), *settings])
    if not raw.exists():
        write_synthetic_criteo(raw, rows)
    if not data.exists():
        rec_dist.prepare("criteo", raw, data, **settings)
    return data


def main(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names or CASES:
        rows, preparing, training = CASES[name]
        data, start = prepared(folder, rows, preparing), time.perf_counter()
        result = rec_dist.train(data, "deepfm", folder / "run", workers=1, overwrite=True, **training)
        seconds, state = time.perf_counter() - start, Run.open(folder / "run").state
        print(
            f"{name}: {sum(state.layout.worker_bytes) / 1e6:,.0f} MB of tables and state, {seconds:.1f} s, "
            f"{len(state.history)} validations, {result.checkpoint_share:.1%} on checkpoints",
            flush=True,
        )
        remove_folder(folder / "run")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
