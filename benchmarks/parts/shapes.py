"""Rows/s on shapes that nothing was tuned for, from one run each, beside torch-rechub where it can take them.

The order is by how near a row comes to its model's target, or without a peer, to half of the ceiling: the machine's
rate in matrix products.
"""

from functools import partial

from reporting import with_target

from parts.training import MODELS

_FAIR_SHARE_OF_CEILING = 0.5
# A model, what differs in its workload and in its settings, and whether the peer is timed.
CASES = [
    *((model, {"fields": fields}, {}, True) for model in ("fm", "deepfm", "autoint") for fields in (8, 100)),
    *((model, {}, {"dim": dim}, True) for model in ("fm", "deepfm") for dim in (8, 128)),
    *((model, {}, {"batch_size": size}, True) for model in ("fm", "deepfm") for size in (256, 32_768)),
    *((model, {"ids": "uniform"}, {}, True) for model in ("fm", "deepfm", "din")),
    *((model, {"multi_valued": 8}, {}, True) for model in ("fm", "deepfm")),
    ("lr", {}, {"batch_size": 256}, True),
    ("ffm", {"fields": 8}, {}, True),
    ("xdeepfm", {"fields": 8}, {}, True),
    ("xdeepfm", {"fields": 100}, {"batch_size": 1024}, False),
    ("xdeepfm", {}, {"dim": 64, "batch_size": 1024}, False),
    ("dcnv2", {"fields": 100}, {}, False),
    ("din", {}, {"dim": 8}, True),
    ("din", {}, {"batch_size": 256}, True),
    ("din", {}, {"batch_size": 32_768}, False),
    ("din", {"history": 1000}, {"max_history": 1000, "batch_size": 256}, True),
    ("dien", {}, {"batch_size": 256}, True),
    ("dien", {"history": 1000}, {"max_history": 1000, "batch_size": 256}, False),
    ("comirec-sa", {"history": 1000}, {"max_history": 1000}, False),
    ("comirec-dr", {"history": 1000}, {"max_history": 1000}, False),
]


def rows(rig):
    for model, shape, settings, with_peer in CASES:
        changes = ", ".join(f"{key}={value}" for key, value in (shape | settings).items() if key != "max_history")
        yield f"{model}, {changes}", partial(measure, rig, model, shape, MODELS[model].settings | settings, with_peer)


def measure(rig, model, shape, settings, with_peer):
    data = rig.workload(model, **shape)
    found = {"ours": rig.ours("ours.bench", **rig.job(model, data, **settings))}
    if with_peer:
        job = rig.job(model, data, **settings, precision="fp32")
        found["peer"] = rig.peers("peers.training.rate", peer="torch-rechub", **job)
    return found


def table(results):
    for name, found in sorted(results.items(), key=lambda row: _nearness(row[1])):
        ours, stages = found["ours"], found["ours"]["stage_seconds"]
        line = {"shape": name, "rows/s": f"{ours['rows_per_s']:,.0f}", "precision": ours["precision"]}
        if "peer" in found:
            line |= with_target(ours["rows_per_s"] / found["peer"]["rows_per_s"], MODELS[ours["model"]].target)
        line["of the ceiling"] = f"{ours['product_share']:.0%}" if ours["product_share"] else ""
        longest = sorted(stages, key=stages.get, reverse=True)[:2]
        line["time goes to"] = ", ".join(f"{stage} {stages[stage] / sum(stages.values()):.0%}" for stage in longest)
        yield line


def _nearness(found):
    ours = found["ours"]
    if "peer" not in found:
        return ours["product_share"] / _FAIR_SHARE_OF_CEILING
    return ours["rows_per_s"] / found["peer"]["rows_per_s"] / MODELS[ours["model"]].target
