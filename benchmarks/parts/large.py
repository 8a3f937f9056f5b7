"""DeepFM on `criteo-large` by default precision, beside torch-rechub in fp32, the peer with the smaller tables."""

from functools import partial

from commands import PEERS_PYTHON, Tool
from reporting import Ratio, with_target
from rig import middle

PEER = "torch-rechub"


def rows(rig):
    return [("deepfm", partial(measure, rig))]


def measure(rig):
    """Each in a process of its own, for its peak memory. One run is the median of five rounds already."""
    job = partial(rig.job, "deepfm", rig.workload("deepfm", rig.size("criteo-large", "criteo")), batch_size=4096)
    longer = {"seconds": 3 * rig.options.seconds}

    def ours(table_optimizer):
        with Tool() as tool:
            return tool("ours.bench", **job(table_optimizer=table_optimizer) | longer)

    def theirs():
        with Tool(PEERS_PYTHON) as tool:
            return tool("peers.training.rate", peer=PEER, **job(precision="fp32") | longer)

    rig.peers.close()  # for the memory that it holds
    contenders = {
        "adagrad": partial(ours, "adagrad"),
        PEER: theirs,
        "rowwise_adagrad": partial(ours, "rowwise_adagrad"),
    }
    return rig.alternately(contenders, repeats=1)


def table(results):
    found = results["deepfm"]
    memory = "peak_gpu_memory_mb" if found[PEER][0]["peak_gpu_memory_mb"] else "peak_memory_mb"
    for name, runs in sorted(found.items()):
        tool = f"{PEER}, Adam" if name == PEER else f"deepfm, criteo-large, {name}"
        line = {"tables": tool, "rows/s": f"{middle(runs):,.0f}", "peak GB": f"{middle(runs, memory) / 1e3:.1f}"}
        if name != PEER:
            line |= with_target(middle(runs) / middle(found[PEER]), 10)
            line["less memory"] = Ratio(middle(found[PEER], memory) / middle(runs, memory), 2)
        yield line
