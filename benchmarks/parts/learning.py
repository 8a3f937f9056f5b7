"""Seconds from raw files of 2 M generated rows to DeepFM's first validation at the goal, start-up included.

The goal is fixed by the planted signal: 95% of the way from 0.5 to the AUC of the true logits. All tools get the same
three files and model sizes, and validate eight times an epoch. peers/learning.py has the peers' settings.
"""

import re
import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import REC_DIST, CommandError, peer_script, run, sets, start
from reporting import with_target
from rig import middle

from parts.preparing import planted_rows

SHARE_OF_SIGNAL, VALIDATIONS_PER_EPOCH, MOST_EPOCHS, BATCH_SIZE = 0.95, 8, 2, 4096
PEERS = ("DeepCTR-Torch", "FuxiCTR")
_VALIDATION = re.compile(r"epoch ([\d.]+): validation.*?AUC ([\d.]+)")


def rows(rig):
    return [("deepfm", partial(measure, rig))]


def measure(rig):
    _, (train, valid, test), true_auc = planted_rows(rig)
    goal, device = 0.5 + SHARE_OF_SIGNAL * (true_auc - 0.5), rig.options.device

    def ours(scratch):
        data, settings = scratch / "data", {"validations_per_epoch": VALIDATIONS_PER_EPOCH, "epochs": MOST_EPOCHS}
        run(*REC_DIST, "prepare", "criteo", train, "--valid", valid, "--test", test, "--out", data)
        settings |= {"batch_size": BATCH_SIZE, "device": device}
        return *REC_DIST, "train", data, "--model=deepfm", "--workers=1", "--out", scratch / "run", *sets(settings)

    def theirs(peer, scratch):
        return *peer_script("learning"), peer, train, valid, scratch, device

    commands = {"rec-dist": ours} | {peer: partial(theirs, peer) for peer in PEERS}
    samples = rig.alternately({name: partial(race, command, goal) for name, command in commands.items()}, 1)
    return {"goal": goal, "true_auc": true_auc, "samples": samples}


def race(training_command, goal):
    """End a command at its first validation that reaches the `goal`. Making the command is timed too."""
    with TemporaryDirectory() as scratch:
        began, log, curve = time.perf_counter(), [], []
        with start(*training_command(Path(scratch)), stderr=subprocess.STDOUT) as process:
            for line in process.stdout:
                log.append(line)
                if found := _VALIDATION.search(line):
                    curve.append(
                        {"seconds": time.perf_counter() - began, "epoch": float(found[1]), "auc": float(found[2])}
                    )
                    if curve[-1]["auc"] >= goal:
                        process.kill()
                        break
    if not curve or (process.returncode and curve[-1]["auc"] < goal):
        raise CommandError("".join(log))
    return curve[-1] | {"curve": curve}


def table(results):
    goal, found = results["deepfm"]["goal"], results["deepfm"]["samples"]
    for name, runs in found.items():
        seconds, reached = middle(runs, "seconds"), min(run["auc"] for run in runs) >= goal
        line = {"tool": f"raw file to AUC {goal:.4f}" if name == "rec-dist" else name}
        line["seconds"] = f"{seconds:.1f}" if reached else f"not within {seconds:.1f}"
        line |= {"epochs": f"{middle(runs, 'epoch'):.2f}", "AUC": f"{middle(runs, 'auc'):.4f}", "runs": len(runs)}
        soonest = min(middle(found[peer], "seconds") for peer in PEERS)
        yield line | (with_target(soonest / seconds, 5) if name == "rec-dist" and reached else {})
