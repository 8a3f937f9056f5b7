"""Rows/s by `bench`, and as `train` reports them over as long a run on the same data. They are to be within 10%."""

from functools import partial

from rig import middle

from parts.training import MODELS

TOLERANCE = 0.1


def rows(rig):
    return [(model, partial(measure, rig, model)) for model in ("fm", "deepfm", "din")]


def measure(rig, model):
    job = rig.job(model, rig.workload(model), **MODELS[model].settings)
    seconds = 2 * job.pop("seconds")
    steps = 2 + round(seconds / rig.ours("ours.bench", seconds=0, **job)["step_seconds"][0])
    bench, train = partial(rig.ours, "ours.bench", seconds=seconds), partial(rig.ours, "ours.train", steps=steps)
    return rig.alternately({"bench": partial(bench, **job), "train": partial(train, **job)})


def table(results):
    for model, found in results.items():
        bench, train = middle(found["bench"]), middle(found["train"])
        gap = f"{bench / train - 1:+.1%}"
        gap = gap if abs(bench / train - 1) <= TOLERANCE else f"**{gap}**"
        yield {"model": model, "bench": f"{bench:,.0f}", "train": f"{train:,.0f}", "gap": gap}
