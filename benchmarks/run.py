"""Measure rec-dist beside its peers, alternating, and print medians as Markdown. `make benchmark` runs this."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from rec_dist.data.workloads import WORKLOADS
from rec_dist.preparation.criteo import COLUMNS
from rec_dist.preparation.synthetic import write_synthetic_criteo

HERE = Path(__file__).parent
REC_DIST = [sys.executable, "-m", "rec_dist"]
PEERS = ("deepctr-torch", "torch-rechub")
TARGETS = {"fm": 4, "deepfm": 2, "xdeepfm": 3}
# Both sides keep their heap, so that neither pays page faults for its temporaries.
KEPT_HEAP = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(4 << 30), "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def run(*command):
    """The command's output, wall seconds and peak memory in GB."""
    start = time.perf_counter()
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        process = subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=log, env=KEPT_HEAP, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1e6


def last_json(*command):
    return json.loads(run(*command)[0].splitlines()[-1])


def training(options):
    print("| model | precision | rec-dist | DeepCTR-Torch | torch-rechub | ratio | target |\n" + "|---" * 7 + "|")
    sizes = json.dumps(WORKLOADS["criteo"])
    for model, target in TARGETS.items():
        rates = defaultdict(list)
        precisions = ["fp32"]
        for _ in range(options.repeats):
            bench = [*REC_DIST, "bench", "--model", model, "--seconds", options.seconds, "--set=device=cpu", "--json"]
            default = last_json(*bench)
            rates["rec-dist", default["precision"]].append(default["rows_per_s"])
            if default["precision"] == "bf16":
                precisions = ["bf16", "fp32"]
                rates["rec-dist", "fp32"].append(last_json(*bench, "--set=precision=fp32")["rows_per_s"])
            for precision in precisions:
                for peer in PEERS:
                    command = [options.peers, HERE / "peer_train.py", peer, model, precision, options.seconds, sizes]
                    rates[peer, precision].append(last_json(*command)["rows_per_s"])
        pairs = [("defaults: bf16 against fp32", "bf16", "fp32")] * ("bf16" in precisions)
        for label, ours, theirs in pairs + [(f"both {each}", each, each) for each in reversed(precisions)]:
            row = [median(rates["rec-dist", ours]), *(median(rates[peer, theirs]) for peer in PEERS)]
            figures = " | ".join(f"{rate:,.0f}" for rate in row)
            print(f"| {model} | {label} | {figures} | {row[0] / max(row[1:]):.1f}x | {target}x |", flush=True)


def preparing(options):
    with TemporaryDirectory() as scratch:
        raw = Path(scratch, "rows.txt")
        write_synthetic_criteo(raw, options.rows)
        splits = split_for_fuxictr(raw)
        results = defaultdict(list)
        for repeat in range(options.repeats):
            ours = [*REC_DIST, "prepare", "criteo", raw, "--protocol=bars", "--out", Path(scratch, f"ours{repeat}")]
            results["rec-dist"].append(run(*ours)[1:])
            theirs = [options.peers, HERE / "fuxictr_prepare.py", *splits, Path(scratch, f"theirs{repeat}")]
            results["FuxiCTR"].append(run(*theirs)[1:])
        print(f"\n{options.rows:,} rows, {raw.stat().st_size / 1e6:.0f} MB\n")
    medians = {name: [median(column) for column in zip(*runs, strict=True)] for name, runs in results.items()}
    print("| tool | seconds | peak GB | ratio |\n|---|---|---|---|")
    for name, (seconds, peak) in medians.items():
        print(f"| {name} | {seconds:.1f} | {peak:.2f} | {medians['FuxiCTR'][0] / seconds:.1f}x |")


def split_for_fuxictr(raw):
    """Its recipe starts from three CSV files, so it is spared the shuffle and the split."""
    paths = [raw.with_name(f"{name}.csv") for name in ("train", "valid", "test")]
    with paths[0].open("w") as train, paths[1].open("w") as valid, paths[2].open("w") as test, raw.open() as lines:
        for file in (train, valid, test):
            file.write(",".join(COLUMNS) + "\n")
        for number, line in enumerate(lines):
            {8: valid, 9: test}.get(number % 10, train).write(line.replace("\t", ","))
    return paths


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["training", "preparing"])
    parser.add_argument("--peers", default=HERE.parent / ".venv-peers/bin/python", help="the peers' Python")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="of training per measurement")
    parser.add_argument("--rows", type=int, default=2_000_000, help="to prepare")
    options = parser.parse_args()
    for part in (training, preparing):
        if options.only in (None, part.__name__):
            part(options)
