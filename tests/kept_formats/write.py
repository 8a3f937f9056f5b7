"""Write the DATA, RUN and export folders of the current format version, from generated rows, for test_formats.py.

    python tests/kept_formats/write.py

Once a version has been released its folder stays as it is, and a change of format gets a new version.
"""

import json
import shutil
import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rec_dist
from rec_dist.core.records import FORMAT_VERSION

HERE = Path(__file__).resolve().parent
STEPS = 6
COMMON = {"max_steps": STEPS, "batch_size": 32, "keep_checkpoints": 1}
MODELS = {
    "clicks": {"deepfm": {"dim": 4, "hidden": [8], "init_std": 0.3}, "gbdt-lr": {"trees": 2, "leaves": 3}},
    "sequences": {"comirec-sa": {"dim": 4, "interests": 2, "cutoffs": [5]}},
    "graph": {"kgat": {"dim": 4, "layers": [4], "bpr_mf_epochs": 1, "cutoffs": [5]}},
}


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def prepare_all(folder):
    rng = np.random.default_rng(0)
    clicks = [
        f"{int(rng.random() < 0.2 + 0.5 * (n % 2))},{n},ad{n % 6},{rng.random():.2f},t{n % 3}|t{rng.integers(5)}"
        for n in range(300)
    ]
    raw = write_lines(folder / "clicks/rows.csv", "label,time,ad,price,tags", *clicks)
    rec_dist.prepare("table", raw, folder / "clicks/data", time="time", multi="tags", min_count=1)
    picks = [(user, 2 * n + user % 2) for user in range(40) for n in rng.choice(12, 7, replace=False)]
    views = ["user,item,time", *(f"u{user},i{item},{n}" for n, (user, item) in enumerate(picks))]
    raw = write_lines(folder / "sequences/views.csv", *views)
    rec_dist.prepare("interactions", raw, folder / "sequences/data", protocol="comirec")
    facts = write_lines(folder / "graph/facts.csv", "head,relation,tail", *(f"i{n},genre,g{n % 2}" for n in range(24)))
    rec_dist.prepare("kgat", raw, folder / "graph/data", triples=facts)


def prepare_days(folder):
    """Data that has been extended by `b`, and in which `c` has two of the three counts that it needs."""
    for name, ads, settings in (
        ("first", "aaabc", {"min_count": 3, "ratios": "1,0,0"}),
        ("data", "bbcd", {"like": folder / "first", "extend": True}),
    ):
        rec_dist.prepare("table", ad_rows(ads), folder / name, **settings)
    shutil.rmtree(folder / "first")


def ad_rows(ads):
    return [{"label": n % 2, "ad": ad} for n, ad in enumerate(ads)]


def scores_of(kind, folder):
    """Of the run or export `folder`, which lies beside the raw rows of its `kind`."""
    model = rec_dist.load(folder)
    if kind == "clicks":
        return {"scores": model.predict(folder.parent / "rows.csv")[::10].tolist()}
    found = model.recommend(users=["u0", "u1"], top=3)
    return {"items": [item for one in found for item in one.items], "scores": [s for one in found for s in one.scores]}


def write(folder):
    prepare_all(folder)
    prepare_days(folder / "days")
    for kind, models in MODELS.items():
        for model, settings in models.items():
            run = folder / kind / model
            rec_dist.train(folder / kind / "data", model, run, **COMMON, **settings)
            rec_dist.export(run, run.with_name(f"{model}-export"))
            test = rec_dist.evaluate(run).as_dict()
            figures = {name: test[name] for name in ("rows", "logloss", "recall@5") if name in test}
            write_lines(run.with_suffix(".json"), json.dumps(scores_of(kind, run) | {"test": figures}, indent=1))


def forget_this_machine(folder):
    for events in list(folder.rglob("events.out.*")):  # TensorBoard's files are named after the host
        events.unlink()
    for path in folder.rglob("run.json"):
        path.write_text(path.read_text().replace(f"{path.parent.parent}/", ""))
    for path in (path for path in folder.rglob("*") if path.is_file()):
        for private in (folder.parent, HERE.parents[1], sys.prefix, f'"{socket.gethostname()}"'):
            assert str(private).encode() not in path.read_bytes(), f"{path} holds {private}"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        made, kept = Path(scratch, "kept").resolve(), HERE / f"v{FORMAT_VERSION}"
        write(made)
        forget_this_machine(made)
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(made, kept)
