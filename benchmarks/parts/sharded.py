"""Rows/s of DeepFM on the sharded back end, beside plain_torchrec.py, in one precision. CPU ranks share the cores."""

import os
import socket
import sys
from functools import partial

from commands import ENVIRONMENT, HERE, last_json
from reporting import with_target
from rig import middle


def rows(rig):
    return [(f"{ranks} rank{'s' * (ranks > 1)}", partial(measure, rig, ranks)) for ranks in rig.options.ranks]


def measure(rig, ranks):
    options, threads = rig.options, max(1, len(os.sched_getaffinity(0)) // ranks)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    words = [f"--device={options.device}", f"--seconds={options.seconds}", f"--repeats={options.repeats or 3}"]
    words += rig.size([], ["--small", "--batch-size=64"])
    variables = {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return last_json(*torchrun, HERE / "plain_torchrec.py", *words, env=ENVIRONMENT | variables)


def table(results):
    for ranks, found in sorted(results.items()):
        rates = {name: middle(runs) for name, runs in found.items()}
        line = {"job": f"deepfm, sharded, {ranks}", "precision": found["rec-dist"][0]["precision"]}
        line |= {name if name == "rec-dist" else f"TorchRec, {name}": f"{rate:,.0f}" for name, rate in rates.items()}
        yield line | with_target(rates.pop("rec-dist") / max(rates.values()), 1.3)
