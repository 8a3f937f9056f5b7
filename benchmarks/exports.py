"""Export runs, and time their graphs on encoded rows: python benchmarks/exports.py RUN... [--tables int8]"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import REC_DIST

from rec_dist.exporting.probes import random_rows
from rec_dist.exports.scorer import open_export

BULK_ROWS, HISTORY = 32_768, 20


def exported(run, out, tables):
    start = time.perf_counter()
    command = [*REC_DIST, "export", run, "--out", out, "--tables", tables, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    result, (_, _, usage) = json.load(process.stdout), os.wait4(process.pid, 0)
    return result | {"seconds": round(time.perf_counter() - start, 1), "peak_mb": round(usage.ru_maxrss / 1e3 * 1.024)}


def median_seconds(scorer, rows, repeats):
    columns, seconds = random_rows(scorer.schema, rows, HISTORY, HISTORY), []
    for _ in range(repeats):
        start = time.perf_counter()
        scorer.interests(columns["history"]) if scorer.schema.for_retrieval else scorer.logits(columns)
        seconds.append(time.perf_counter() - start)
    return np.median(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--tables", default="fp32")
    options = parser.parse_args()
    for run in options.runs:
        with tempfile.TemporaryDirectory() as scratch:
            result = exported(run, Path(scratch, "export"), options.tables)
            if not (scorer := open_export(Path(scratch, "export"))).schema.graph:
                result["one_row_us"] = round(1e6 * median_seconds(scorer, 1, 1000))
                result["rows_per_s"] = round(BULK_ROWS / median_seconds(scorer, BULK_ROWS, 3))
            print(json.dumps(result), flush=True)
