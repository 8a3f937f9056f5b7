"""Prepare and train for one epoch at a tenth of Criteo's size and at all of it: python benchmarks/full_size.py FOLDER

Times are those of whole commands. The larger run needs about 22 GB in FOLDER, and leaves nothing there.
"""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import HERE, REC_DIST, run


def measure(folder, rows, options):
    raw, data = folder / "train.txt", folder / "data"
    _, seconds, _ = run(sys.executable, HERE / "criteo_rows.py", raw, rows, options.most_ids)
    print(f"generated {raw.stat().st_size / 1e9:.1f} GB in {seconds:.0f} s", file=sys.stderr)
    summary, *preparing = run(*REC_DIST, "prepare", "criteo", raw, "--out", data, "--json")
    raw.unlink()
    words = ["--model", options.model, "--workers", 1, "--set", "epochs=1", "--out", folder / "run", "--json"]
    result, *training = run(*REC_DIST, "train", data, *words)
    cells = [f"{rows:,}", f"{sum(json.loads(summary)['fields'].values()):,}"]
    for seconds, memory in (preparing, training):
        cells += [f"{seconds:.1f}", f"{memory:.2f}"]
    return [*cells, f"{json.loads(result)['auc']:.4f}"]


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="fm")
    parser.add_argument("--rows", type=int, nargs="+", default=[4_600_000, 46_000_000])
    parser.add_argument("--most-ids", type=int, default=1 << 24, help="in a field; 10000 keeps the vocabulary level")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"| rows | vocabulary | prepare, s | peak GB | train {options.model}, s | peak GB | AUC |\n{'|---' * 7}|")
    for rows in options.rows:
        with TemporaryDirectory(dir=options.folder) as folder:
            print(f"| {' | '.join(measure(Path(folder), rows, options))} |", flush=True)


if __name__ == "__main__":
    main()
