"""KGAT's recall on Last.FM beside plain_kgat.py, and the speed of its sampled steps as the graph grows.

python benchmarks/kgat.py recall FOLDER     # KGAT's text files
python benchmarks/kgat.py sampled
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

from commands import HERE, REC_DIST, last_json, run, sets
from parts.graph import LIKE_PLAIN

from rec_dist.preparation.graphs.synthetic import write_synthetic_graph

PLAIN = [sys.executable, HERE / "plain_kgat.py"]
VARIANTS = {
    "kgat": {},
    "kgat, fixed weights": {"edge_weights": "fixed"},
    "kgat, sampled": {"propagation": "sampled"},
    "kgat, as the plain one": LIKE_PLAIN,
}
SEEDS = ROUNDS = range(3)


def generated(scratch, scale):
    """In a process of its own, as a command's peak memory would count this one's."""
    raw, data = scratch / f"raw{scale}", scratch / f"data{scale}"
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_synthetic_graph, raw, scale).result()
    _, seconds, peak = run(*REC_DIST, "prepare", "kgat", raw, "--out", data)
    print(f"prepare at {scale} times Amazon-book: {seconds:.1f} s, {peak:.1f} GB", flush=True)
    return data


def recall(scratch, folder):
    print("| model | test Recall@20, by seed | mean | seconds |\n|---|---|---|---|")

    def row(name, recalls, seconds=()):
        cells = [name, ", ".join(f"{value:.3f}" for value in recalls), f"{mean(recalls):.3f}"]
        print(f"| {' | '.join(cells)} | {f'{mean(seconds):.0f}' if seconds else ''} |", flush=True)

    for seed in SEEDS:
        run(*REC_DIST, "prepare", "kgat", folder, "--seed", seed, "--out", scratch / str(seed))
    for name, settings in VARIANTS.items():
        train = [*REC_DIST, "train", "--model=kgat", "--out", scratch / "run", "--overwrite", *sets(settings)]
        seconds, results = [], []
        for seed in SEEDS:
            seconds.append(run(*train, scratch / str(seed), f"--set=seed={seed}")[1])
            results.append(last_json(*REC_DIST, "evaluate", scratch / "run", "--json"))
        for baseline in [] if settings else ["popularity", "bpr_mf"]:
            row(baseline, [result[baseline]["recall@20"] for result in results])
        row(name, [result["recall@20"] for result in results], seconds)
    results = [last_json(*PLAIN, scratch / str(seed), seed) for seed in SEEDS]
    row("plain torch", *([result[key] for result in results] for key in ("test", "seconds")))


def sampled(scratch):
    folders = {scale: generated(scratch, scale) for scale in (1, 10)}
    bench = [
        *REC_DIST,
        "bench",
        "--model=kgat",
        "--seconds=4",
        "--json",
        *sets({"propagation": "sampled", "batch_size": 1024}),
    ]
    rounds = [{scale: last_json(*bench, "--data", data) for scale, data in folders.items()} for _ in ROUNDS]
    print("| times Amazon-book | BPR step, ms | TransR step, ms | peak GB |\n|---|---|---|---|")
    for scale in folders:
        steps = [f"{1e3 * median(found[scale]['step_seconds'][phase] for found in rounds):.1f}" for phase in (0, 1)]
        print(f"| {scale} | {' | '.join(steps)} | {rounds[0][scale]['peak_memory_mb'] / 1e3:.1f} |")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        {"recall": recall, "sampled": sampled}[sys.argv[1]](Path(scratch), *sys.argv[2:])
