"""Measure rec-dist beside its peers, alternating, and print medians as Markdown. `make benchmark` runs this."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from commands import HERE, PEERS_PYTHON, REC_DIST, last_json, run
from ranking import ranking

from rec_dist.data.workloads import WORKLOADS
from rec_dist.preparation.criteo import COLUMNS
from rec_dist.preparation.synthetic import write_synthetic_criteo

BOTH = ("deepctr-torch", "torch-rechub")
# Each model's peers, the ratio that it aims for, and its settings where the workload's are not the defaults.
MODELS = {
    "lr": (BOTH, 3, []),
    "poly2": (("plain torch",), 3, []),
    "fm": (BOTH, 4, []),
    "ffm": (("torch-rechub",), 3, []),
    "deepfm": (BOTH, 2, []),
    "nfm": (BOTH, 2, []),
    "dcn": (BOTH, 2, ["cross_layers=3"]),
    "dcnv2": (BOTH, 2, []),
    "xdeepfm": (BOTH, 3, []),
    "autoint": (BOTH, 2, ["head_dim=8"]),
    "gbdt-lr": ((), None, ["tree_rows=100000"]),
    "din": (BOTH, 15, ["batch_size=1024"]),
    "dien": (BOTH, 8, ["batch_size=1024"]),
    "comirec-sa": (("torch-rechub",), 3, ["batch_size=1024"]),
    "comirec-dr": (("torch-rechub",), 3, ["batch_size=1024"]),
}


def training(options):
    print("| model | rec-dist | fastest peer | ratio | both fp32 | both bf16 | target |\n" + "|---" * 7 + "|")
    for model in options.models:
        peers, target, _ = MODELS[model]
        samples = [training_rates(model, options.seconds) for _ in range(options.repeats)]
        rates = {key: median(sample[key] for sample in samples) for key in samples[0]}
        precisions = [precision for tool, precision in rates if tool == "rec-dist"]
        ours = rates["rec-dist", precisions[0]]
        if not peers:
            print(f"| {model} | {ours:,.0f} | | | | | |")
            continue
        best = {precision: max((rates[peer, precision], peer) for peer in peers) for precision in precisions}
        like = [
            f"{rates['rec-dist', p] / best[p][0]:.1f}x" if p in best and best[p][0] else "" for p in ("fp32", "bf16")
        ]
        theirs, peer = best["fp32"]
        cells = [model, f"{ours:,.0f}", f"{theirs:,.0f} {peer}", f"{ours / theirs:.1f}x", *like, f"{target}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


def training_rates(model, seconds):
    """Rows/s by tool and precision. Ours by default comes first."""
    peers, _, settings = MODELS[model]
    bench = [*REC_DIST, "bench", "--model", model, "--seconds", seconds, "--json", "--set=device=cpu"]
    bench += [f"--set={setting}" for setting in settings]
    default = last_json(*bench)
    rates = {("rec-dist", default["precision"]): default["rows_per_s"]}
    if default["precision"] == "bf16":
        rates["rec-dist", "fp32"] = last_json(*bench, "--set=precision=fp32")["rows_per_s"]
    precisions, sizes = ",".join(precision for _, precision in rates), json.dumps(WORKLOADS["criteo"])
    for peer in peers:
        script, more = ("peer_sequences.py", []) if model.startswith(("di", "comirec")) else ("peer_train.py", [sizes])
        found = last_json(PEERS_PYTHON, HERE / script, peer, model, precisions, seconds, *more)
        rates |= {(peer, precision): rate for precision, rate in found.items()}
    return rates


def preparing(options):
    with TemporaryDirectory() as scratch:
        raw = Path(scratch, "rows.txt")
        write_synthetic_criteo(raw, options.rows)
        splits = split_for_fuxictr(raw)
        results = defaultdict(list)
        for repeat in range(options.repeats):
            ours = [*REC_DIST, "prepare", "criteo", raw, "--protocol=bars", "--out", Path(scratch, f"ours{repeat}")]
            results["rec-dist"].append(run(*ours)[1:])
            theirs = [PEERS_PYTHON, HERE / "fuxictr_prepare.py", *splits, Path(scratch, f"theirs{repeat}")]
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
    parser.add_argument("--only", choices=["training", "ranking", "preparing"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of training per measurement")
    parser.add_argument("--rows", type=int, default=2_000_000, help="to prepare")
    options = parser.parse_args()
    for part in (
        preparing,
        training,
        ranking,
    ):  # a command's peak memory would count this process's, which ranking raises
        if options.only in (None, part.__name__):
            part(options)
