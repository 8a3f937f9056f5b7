"""rec-dist's side of the measurements, for a `Tool` to call."""

import platform
import time
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import rec_dist
from rec_dist.core.machine import usable_cores
from rec_dist.data.workloads import Shape, write_workload


def machine(device):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    gpu = f", one {torch.cuda.get_device_name()}" if device == "cuda" else ""
    cores = f"{usable_cores()} cores of {processor} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{cores}{gpu}, torch {torch.__version__}, {torch.get_num_threads()} threads"


def write_data(folder, workload, as_sequences, shape):
    write_workload(workload, Path(folder), as_sequences, Shape(**shape))


def write_graph(folder, scale):
    from rec_dist.preparation.graphs.synthetic import write_synthetic_graph

    write_synthetic_graph(Path(folder, "raw"), scale)
    rec_dist.prepare("kgat", Path(folder, "raw"), Path(folder, "data"))


def bench(model, data, seconds, settings):
    return asdict(rec_dist.bench(model, data=data, seconds=seconds, workers=1, **settings))


def train(model, data, steps, settings):
    with TemporaryDirectory() as scratch:
        result = rec_dist.train(data, model, Path(scratch, "run"), workers=1, max_steps=steps, epochs=steps, **settings)
    return {"rows_per_s": result.rows_per_s}


def command(name, arguments, options):
    """The seconds that a function of the Python API takes, and the share of them spent on checkpoints."""
    start = time.perf_counter()
    result = getattr(rec_dist, name)(*arguments, **options)
    return {"seconds": time.perf_counter() - start, "checkpoint_share": getattr(result, "checkpoint_share", None)}
