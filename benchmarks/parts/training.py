"""Rows/s on one worker. `ratio` compares defaults; the last columns give both sides one precision."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from reporting import Ratio, with_target
from rig import middle

OURS, BOTH = "rec-dist", ("torch-rechub", "deepctr-torch")
CLICKS, SEQUENCES = {"batch_size": 4096}, {"batch_size": 1024}
GPU_TARGET = 5
_STILL_IN_THE_RACE = 0.75  # of the faster peer's first figure


class Case(NamedTuple):
    peers: tuple[str, ...]
    target: float | None
    settings: dict


MODELS = {
    "lr": Case(BOTH, 3, CLICKS),
    "poly2": Case(("plain torch",), 3, CLICKS),
    "fm": Case(BOTH, 4, CLICKS),
    "ffm": Case(("torch-rechub",), 3, CLICKS),
    "deepfm": Case(BOTH, 2, CLICKS),
    "nfm": Case(BOTH, 2, CLICKS),
    "dcn": Case(BOTH, 2, CLICKS | {"cross_layers": 3}),
    "dcnv2": Case(BOTH, 2, CLICKS),
    "xdeepfm": Case(BOTH, 3, CLICKS),
    "autoint": Case(BOTH, 2, CLICKS | {"head_dim": 8}),
    "gbdt-lr": Case((), None, CLICKS | {"tree_rows": 50_000}),
    "din": Case(BOTH, 15, SEQUENCES),
    "dien": Case(BOTH, 8, SEQUENCES),
    "comirec-sa": Case(("torch-rechub",), 3, SEQUENCES),
    "comirec-dr": Case(("torch-rechub",), 3, SEQUENCES),
}


def rows(rig):
    return [(model, partial(measure, rig, model)) for model in MODELS]


def measure(rig, model):
    """Samples by precision and tool. Ours by default comes first."""
    peers, _, settings = MODELS[model]
    data, samples = rig.workload(model), defaultdict(lambda: defaultdict(list))
    for repeat in range((rig.options.repeats or 3) if peers else 1):
        default = rig.ours("ours.bench", **rig.job(model, data, **settings))
        samples[default["precision"]][OURS].append(default)
        if default["precision"] == "bf16":
            samples["fp32"][OURS].append(rig.ours("ours.bench", **rig.job(model, data, **settings, precision="fp32")))
        for precision, found in samples.items():
            job = rig.job(model, data, **settings, precision=precision)
            for peer in _contenders(found, peers) if repeat else peers:
                found[peer].append(rig.peers("peers.training.rate", peer=peer, **job))
    return samples


def _contenders(found, peers):
    firsts = {peer: found[peer][0]["rows_per_s"] for peer in peers}
    return [peer for peer, rate in firsts.items() if rate > _STILL_IN_THE_RACE * max(firsts.values())]


def table(results):
    for model in (model for model in MODELS if model in results):
        rates = {p: {tool: middle(runs) for tool, runs in found.items()} for p, found in results[model].items()}
        default, (peers, target, _) = next(iter(rates)), MODELS[model]
        runs = results[model][default][OURS]
        line = {"model": model, OURS: f"{rates[default][OURS]:,.0f}", "precision": default}
        if runs[0]["product_share"]:
            line["of the ceiling"] = f"{middle(runs, 'product_share'):.0%}"
        if peers:
            best = {precision: max((found[peer], peer) for peer in peers) for precision, found in rates.items()}
            theirs, peer = best["fp32"]
            line["fastest peer"] = f"{theirs:,.0f} {peer}"
            line |= with_target(rates[default][OURS] / theirs, GPU_TARGET if runs[0]["device"] == "cuda" else target)
            line |= {f"both {p}": Ratio(rates[p][OURS] / best[p][0]) for p in reversed(rates) if best[p][0]}
        yield line
