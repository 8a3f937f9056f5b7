"""The raw rows that both sides of scoring_speed.py score, and how they are timed."""

import json
import statistics
import time

import numpy as np
import pandas as pd

NUMBERS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
SINGLE_ROWS, ROUNDS = 1000, 2


def read_frame(path):
    return pd.read_csv(path, sep="\t", names=["label", *NUMBERS, *TOKENS], dtype=dict.fromkeys(TOKENS, str))


def timed(score, given):
    start = time.perf_counter()
    scores = score(given)
    return time.perf_counter() - start, np.ravel(scores)


def time_cases(folder, side, cases, of_dict, of_frame, of_file):
    """Print each case's seconds: the median for one row, and the best round for all. Save its scores."""
    frame, seconds = read_frame(folder / "rows.txt"), {}
    head = frame[:SINGLE_ROWS]
    inputs = {
        "dict": (of_dict, json.loads(head.to_json(orient="records"))),
        "one-row-frame": (of_frame, [head[n : n + 1].copy() for n in range(SINGLE_ROWS // 5)]),
        "frame": (of_frame, [frame] * ROUNDS),
        "file": (of_file, [folder / "rows.txt"] * ROUNDS),
    }
    of_frame(head)
    for case in cases:
        score, given = inputs[case]
        times, scores = zip(*(timed(score, rows) for rows in given), strict=True)
        single = len(scores[0]) == 1
        seconds[case] = statistics.median(times) if single else min(times)
        np.save(folder / f"{side}-{case}.npy", np.concatenate(scores) if single else scores[0])
    print(json.dumps(seconds))
