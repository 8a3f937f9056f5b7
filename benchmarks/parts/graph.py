"""KGAT on `amazon-book` over the full graph, in fp32, with the paper's layers and batches, beside plain_kgat.py.

An epoch is each phase's median step times its number of steps. Neither side's attention, once an epoch, is counted.
"""

from functools import partial
from statistics import median

from commands import Tool
from reporting import with_target
from rig import middle

# The baseline's sizes. Ours then differs from it in nothing that it computes but the table's optimizer.
LIKE_PLAIN = {"dim": 64, "layers": "64,32,16", "batch_size": 1024, "kg_batch_size": 2048, "bpr_mf_epochs": 0}


def rows(rig):
    return [("kgat", partial(measure, rig))]


def measure(rig):
    data, device = rig.made("ours.write_graph", scale=rig.size(1, 0.005))[0] / "data", rig.options.device
    job = {
        "model": "kgat",
        "data": data,
        "seconds": 2 * rig.options.seconds,
        "settings": LIKE_PLAIN | {"device": device},
    }
    with Tool() as plain:  # a process of its own, as rec-dist stops keeping the heap when a call ends
        return rig.alternately(
            {
                "rec-dist": partial(rig.ours, "ours.bench", **job),
                "plain torch": partial(plain, "plain_kgat.speed", data=data, device=device),
            }
        )


def table(results):
    found = results["kgat"]
    for name, runs in found.items():
        bpr, transr = (f"{1e3 * median(run['step_seconds'][phase] for run in runs):,.1f}" for phase in (0, 1))
        epoch = found["plain torch"][0]["epoch_rows"] / middle(runs)
        line = {"tool": "kgat" if name == "rec-dist" else name, "BPR step, ms": bpr, "TransR step, ms": transr}
        line["epoch, s"] = f"{epoch:,.1f}"
        yield line | (with_target(middle(runs) / middle(found["plain torch"]), 3) if name == "rec-dist" else {})
