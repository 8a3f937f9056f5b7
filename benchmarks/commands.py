"""Running rec-dist and its peers as commands, under equal conditions."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent
REC_DIST = [sys.executable, "-m", "rec_dist"]
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", HERE.parent / ".venv-peers/bin/python")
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
