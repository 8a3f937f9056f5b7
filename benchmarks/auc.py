"""Exact AUC beside scikit-learn's, and on more rows than any one rank holds."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

from rec_dist.core.ranks import Ranks
from rec_dist.launchers.worker import join_group
from rec_dist.metrics import curves
from rec_dist.metrics.binary import all_metrics, headline_metrics
from rec_dist.metrics.scores import ClickEstimates, Scores

CLICK_RATE = 0.25


def drawn(rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows, np.float32) < CLICK_RATE
    logits = rng.standard_normal(rows, np.float32)
    logits += labels
    return Scores(logits, labels)


def auc(scores, ranks):
    return curves.auc(ClickEstimates.of(scores, ranks).sweep).values[0]


def beside_scikit_learn(rows, repeats):
    scores = drawn(rows)
    ways = {
        "scikit-learn: AUC": lambda: roc_auc_score(scores.labels, scores.logits),
        "rec-dist: AUC": lambda: auc(scores, Ranks()),
        "rec-dist: AUC and logloss with intervals, as in validation": lambda: headline_metrics(scores, Ranks()).auc,
        "rec-dist: all metrics with intervals": lambda: all_metrics(scores, Ranks(), CLICK_RATE).auc,
    }
    seconds, found = {name: [] for name in ways}, []
    for _ in range(repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            found.append(way())
            seconds[name].append(time.perf_counter() - start)
    assert np.ptp(found) < 1e-12, found
    print(f"| {rows:,} rows | seconds | against scikit-learn's AUC |\n|---|---|---|")
    medians = {name: median(seconds[name]) for name in ways}
    for name, typical in medians.items():
        print(f"| {name} | {typical:.2f} | {medians['scikit-learn: AUC'] / typical:.1f}x |")


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def on_rank(rows, ranks, meeting_file):
    join_group(ranks, meeting_file)
    ranks.barrier()
    idle, scores = peak_mb(), drawn(rows, ranks.rank)
    ranks.barrier()
    start = time.perf_counter()
    return auc(scores, ranks), time.perf_counter() - start, peak_mb(), peak_mb() - idle


def over_ranks(rows, workers):
    share = rows // workers
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        meeting_file = Path(scratch, "ranks")
        futures = [pool.submit(on_rank, share, Ranks(rank, workers), meeting_file) for rank in range(workers)]
        results = [future.result() for future in futures]
    whole = auc(Scores.joined(drawn(share, rank) for rank in range(workers)), Ranks())
    print(f"| {share * workers:,} rows | seconds | peak MB | of which for the scores and AUC |\n|---|---|---|---|")
    for rank, (found, seconds, peak, added) in enumerate(results):
        assert abs(found - whole) < 1e-12, (found, whole)
        print(f"| rank {rank} of {workers} | {seconds:.1f} | {peak:,.0f} | {added:,.0f} |")
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="beside scikit-learn")
    parser.add_argument("--shared-rows", type=int, default=50_000_000, help="over all ranks")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    over_ranks(options.shared_rows, options.workers)  # first, as a process's peak memory counts its parent's
    beside_scikit_learn(options.rows, options.repeats)
