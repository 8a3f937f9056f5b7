"""Break training on two Ray nodes, and compare each run's weights and optimizer state with an unbroken run's.

    unshare --map-root-user --net sh -c 'ip link set lo up; .venv/bin/python benchmarks/failures.py [TRIAL...]'

The nodes and the S3 server are those of the tests: see tests/cluster.py.
"""

import os
import random
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from cluster import ADDRESS, two_nodes
from processes import as_settings
from s3_server import BUCKET, require_own_namespace
from samples import stored_state
from test_sequence_models import write_interactions

from rec_dist import prepare
from rec_dist.preparation.synthetic import write_synthetic_criteo

KILLS_PER_RUN = 5
SETTINGS = as_settings(
    dim=8, hidden=16, dropout=0.1, epochs=10, patience=99, batch_size=256, checkpoint_steps=7, restarts=KILLS_PER_RUN
)


def until_a_random_step(job):
    """Somewhere in the half epoch that follows the second validation from now."""
    job.wait_for("validation")
    start = time.monotonic()
    job.wait_for("validation")
    time.sleep(random.uniform(0, time.monotonic() - start))


def recovery(job, since):
    job.wait_for("resuming after step")
    step = re.findall(r"resuming after step ([\d,]+)", job.error)[-1]
    return f"step {step} after {time.monotonic() - since:.0f} s"


def workers_killed(cluster, train):
    job, resumed = train(), []
    for _ in range(KILLS_PER_RUN):
        until_a_random_step(job)
        random.choice(cluster.workers()).kill()
        resumed.append(recovery(job, time.monotonic()))
    return job, f"resumed at {', '.join(resumed)}"


def driver_killed(cluster, train):
    until_a_random_step(job := train())
    job.driver.kill()
    start = time.monotonic()
    cluster.wait_until_idle(seconds=60)
    gone, job = time.monotonic() - start, train("--resume")
    return job, f"its workers were gone in {gone:.1f} s; --resume went on at {recovery(job, start)}"


def node_drained(cluster, train):
    """As when Kubernetes evicts a pod. Another node takes its place, here and when one is lost."""
    until_a_random_step(job := train())
    leaving, start = cluster.nodes[-1], time.monotonic()
    drain = ["drain-node", f"--address={ADDRESS}", "--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test"]
    subprocess.run([*leaving.enter, Path(sys.executable).with_name("ray"), *drain], check=True, capture_output=True)
    job.wait_for("was told to leave, and all have saved")
    cluster.add_node()
    return job, f"all saved, and resumed at {recovery(job, start)}"


def node_lost(cluster, train):
    until_a_random_step(job := train())
    cluster.nodes[-1].power_off()
    start = time.monotonic()
    job.wait_for("restart 1 of")
    noticed = time.monotonic() - start
    cluster.add_node()
    return job, f"noticed in {noticed:.0f} s, and resumed at {recovery(job, start)}"


TRIALS = {
    "deepfm-kills-1": ("deepfm", workers_killed),
    "din-kills-1": ("din", workers_killed),
    "deepfm-kills-2": ("deepfm", workers_killed),
    "din-kills-2": ("din", workers_killed),
    "driver-killed": ("deepfm", driver_killed),
    "node-lost": ("deepfm", node_lost),
    "node-drained": ("din", node_drained),
}


def main(names):
    require_own_namespace()
    root, unbroken, all_equal = f"s3://{BUCKET}", {}, True
    with TemporaryDirectory() as scratch, two_nodes(Path(scratch, "store")) as cluster:
        os.environ.update(cluster.store.environment)
        write_synthetic_criteo(Path(scratch, "rows.txt"), 8000)
        prepare("criteo", Path(scratch, "rows.txt"), f"{root}/deepfm")
        write_interactions(Path(scratch), 2000, 500, longest=9)(f"{root}/din", protocol="din")
        for name in names:
            model, trial = TRIALS[name]
            train = partial(cluster.train, f"{root}/{model}", model)
            if model not in unbroken:
                train(f"{root}/{model}-unbroken", *SETTINGS).result()
                unbroken[model] = stored_state(f"{root}/{model}-unbroken")
            job, story = trial(cluster, partial(train, f"{root}/{name}", *SETTINGS))
            job.result()
            state = stored_state(f"{root}/{name}")
            equal = all(torch.equal(state[key], tensor) for key, tensor in unbroken[model].items())
            print(f"{name}: {'the same in every bit' if equal else 'DIFFERENT'}; {story}", flush=True)
            all_equal &= equal
    return all_equal


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or TRIALS))
