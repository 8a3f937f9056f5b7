"""Seconds for each command on 25,000 and on 1 M raw rows, with the slowest first.

CLI times include start-up, and Python's are those of a process that has made the call before. A graph's rows are its
triples and interactions. `recommend` serves one history, or 1,000 users.
"""

import json
from functools import partial
from typing import NamedTuple

from commands import REC_DIST, run, sets

SIZES = {"small": (25_000, 3000), "large": (1_000_000, 6000)}  # in full, and under --small
CRITEO_SECONDS = 15
_GRAPH_ROWS, _USERS = 3_450_000, 1000


class Command(NamedTuple):
    name: str
    arguments: list
    options: dict = {}  # noqa: RUF012 (never changed)
    settings: dict = {}  # noqa: RUF012
    after: str | None = None  # the command whose output it needs

    def words(self):
        options = {key: ",".join(value) if isinstance(value, list) else value for key, value in self.options.items()}
        named = [f"--{key}={value}" for key, value in options.items()] + ["--overwrite"] * ("out" in options)
        return [*REC_DIST, self.name, *self.arguments, *named, *sets(self.settings), "--json"]

    def call(self):
        options = self.options | self.settings | ({"overwrite": True} if "out" in self.options else {})
        return {"name": self.name, "arguments": self.arguments, "options": options}


def commands_in(folder):
    def prepare(kind, file, out="other", **options):
        return Command("prepare", [kind, folder / file], options | {"out": folder / out})

    def train(model, data, after, **settings):
        options = {"model": model, "workers": 1, "out": folder / model}
        return Command("train", [folder / data], options, {"epochs": 1} | settings, after)

    def of_run(name, model, *arguments, **options):
        return Command(name, [folder / model, *arguments], options, after=f"train {model}")

    raw, scores = folder / "rows.txt", folder / "scores.parquet"
    return {
        "prepare criteo": prepare("criteo", "rows.txt", "clicks"),
        **{f"prepare {kind}": prepare("table", f"rows.{kind}", numeric="I*") for kind in ("csv", "parquet", "jsonl")},
        "prepare libffm": prepare("libffm", "rows.ffm"),
        "prepare libsvm": prepare("libsvm", "rows.svm"),
        "prepare avazu": prepare("avazu", "avazu.csv"),
        "prepare interactions": prepare("interactions", "interactions.csv", protocol="din"),
        "prepare amazon": prepare("amazon", "reviews.json", protocol="din"),
        "prepare comirec": prepare("comirec", "comirec"),
        "prepare sessions": prepare("table", "sessions.csv", "sessions", time="time", session="session"),
        "prepare sequences": prepare("sequences", "sequences.txt", "sequences", protocol="comirec"),
        "prepare kgat": prepare("kgat", "graph", "nodes"),
        "audit criteo": Command("audit", [folder / "clicks"], after="prepare criteo"),
        "audit sessions": Command("audit", [folder / "sessions"], after="prepare sessions"),
        "train deepfm": train("deepfm", "clicks", "prepare criteo"),
        "train comirec-sa": train("comirec-sa", "sequences", "prepare sequences", max_steps=50),
        "train bpr-mf": train("bpr-mf", "nodes", "prepare kgat"),
        "evaluate deepfm": of_run("evaluate", "deepfm"),
        "evaluate comirec-sa": of_run("evaluate", "comirec-sa"),
        "evaluate bpr-mf": of_run("evaluate", "bpr-mf"),
        "predict deepfm": of_run("predict", "deepfm", raw, out=scores),
        "export deepfm": of_run("export", "deepfm", out=folder / "export"),
        "predict by the export": Command("predict", [folder / "export", raw], {"out": scores}, after="export deepfm"),
        "recommend comirec-sa": of_run("recommend", "comirec-sa", history=["1", "2", "3"]),
        "recommend bpr-mf": of_run("recommend", "bpr-mf", users=folder / "users.txt"),
    }


def rows(rig):
    done = set()

    def by_python(folder, name):
        command = commands_in(folder)[name]
        if command.after and (folder, command.after) not in done:
            by_python(folder, command.after)
        done.add((folder, name))
        return rig.ours("ours.command", **command.call())

    def measure(name):
        found = {}
        for size, counts in SIZES.items():
            count = rig.size(*counts)
            folder, _ = rig.made("raw_files.write_all", rows=count, graph_scale=count / _GRAPH_ROWS, users=_USERS)
            if not found:
                by_python(folder, name)
            python, (_, seconds, peak) = by_python(folder, name), run(*commands_in(folder)[name].words())
            found[size] = python | {"cli_seconds": seconds, "peak_gb": peak}
        return found

    yield from ((name, partial(measure, name)) for name in commands_in(rig.scratch))
    if rig.options.criteo:
        yield "criteo, from the raw file to test AUC", partial(_raw_to_auc, rig.options.criteo, rig.scratch / "criteo")


def _raw_to_auc(file, folder):
    steps = [
        run(*REC_DIST, "prepare", "criteo", file, "--out", folder / "data"),
        run(*REC_DIST, "train", folder / "data", "--model=deepfm", "--workers=1", "--out", folder / "run"),
        run(*REC_DIST, "evaluate", folder / "run", "--json"),
    ]
    return {"steps": [seconds for _, seconds, _ in steps], "auc": json.loads(steps[-1][0])["auc"]}


def table(results):
    timed = {name: found for name, found in results.items() if "large" in found}
    for name, found in sorted(timed.items(), key=lambda row: -row[1]["large"]["cli_seconds"]):
        line, shares = {"command": name}, [found[size]["checkpoint_share"] for size in SIZES]
        for size in SIZES:
            line |= {
                f"{size}, CLI": f"{found[size]['cli_seconds']:.2f}",
                f"{size}, Python": f"{found[size]['seconds']:.2f}",
            }
        note = "checkpoints take {:.0%} and {:.0%}".format(*shares) if all(shares) else ""
        yield line | {"peak GB": f"{found['large']['peak_gb']:.2f}", "note": note}
    for name in results.keys() - timed.keys():
        steps, auc = results[name]["steps"], results[name]["auc"]
        note = f"{' + '.join(f'{seconds:.1f}' for seconds in steps)}; the target is {CRITEO_SECONDS}; AUC {auc:.4f}"
        yield {"command": name, "small, CLI": f"{sum(steps):.2f}", "note": note}
