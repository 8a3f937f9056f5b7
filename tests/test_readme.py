"""The README's commands and Python blocks, as written and in order, in one folder of small generated files."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from manual import ROOT, blocks
from processes import ISOLATED
from s3_server import require_own_namespace

# Installing is tried by `make test-install`, and the demo in test_ray.py.
ELSEWHERE = ("make ", "source ", "pip ", "python3 -m venv ", "git clone ", "cd rec-dist", "rec-dist demo")


def write_clicks(path, day, rows=600):
    rng = np.random.default_rng(day)
    users, items = rng.integers(30, size=rows), rng.integers(10 + day, size=rows)
    columns = {
        "click": (rng.random(rows) < 0.1 + 0.7 * (items % 2)).astype(int),
        "timestamp": np.datetime64("2024-05-01T00:00:00") + day * 86_400 + 60 * np.arange(rows),
        "user": [f"u{n}" for n in users],
        "item": [f"item{n}" for n in items],
        "price": rng.random(rows).round(2),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def write_inputs(folder):
    """Every file that the README names."""
    write_clicks(folder / "clicks.csv", day=0)
    write_clicks(folder / "tomorrow.csv", day=1)
    rng = np.random.default_rng(0)
    picks = [(user, 2 * n + user % 2) for user in range(50) for n in rng.choice(20, 8, replace=False)]
    tables = {
        "views.csv": ["user,item,time", *(f"u{user},item{item},{n}" for n, (user, item) in enumerate(picks))],
        "plays.csv": ["user,item", *(f"u{user},song{item}" for user, item in picks)],
        "songs.csv": ["item,entity", *(f"song{n},e{n}" for n in range(40))],
        "facts.tsv": ["head\trelation\ttail", *(f"e{n}\tgenre\tg{n % 2}" for n in range(40))],
    }
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    (folder / "examples").symlink_to(ROOT / "examples")


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        if not line.startswith(ELSEWHERE) and (words := shlex.split(line, comments=True)):
            yield [found for word in words for found in (sorted(Path().glob(word)) if "*" in word else [word])]


def test_the_readme_works_as_written(cli, tmp_path, monkeypatch):
    require_own_namespace()  # as its commands start Ray
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    names, commands = {"__name__": "__main__"}, set()
    for language, block in blocks("README.md"):
        if language == "python":
            exec(block, names)
        for program, *words in commands_in(block) if language == "sh" else ():
            status, _, error = cli(*words) if program == "rec-dist" else (1, "", "not a command of rec-dist")
            assert status == 0, f"{program} {words}: {error}"
            commands.add(words[0])
    assert {"prepare", "train", "predict"} <= commands
    assert names["scores"].shape == (600,)
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 601


def test_the_readmes_make_targets_exist():
    named = set(re.findall(r"(?:^|`)make ([\w-]+)", (ROOT / "README.md").read_text(), re.MULTILINE))
    assert {"test"} <= named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_has_a_test_or_runs_by_itself(example, tmp_path):
    if not any(example.name in test.read_text() for test in ROOT.glob("tests/test_*.py")):
        done = subprocess.run([*ISOLATED, sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
