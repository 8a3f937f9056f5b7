"""Users' own models: training them anywhere, telling their mistakes, and running nobody's code unasked."""

import hashlib
import json
import runpy
import shutil
import sys
from pathlib import Path
from textwrap import dedent, indent

import pyarrow.parquet as pq
import pytest
import torch
from manual import ROOT, blocks
from plain_modules import Normed
from rank_pool import make_job
from samples import LISTS, initial_weights, stored_state, write_data
from test_sequence_models import write_interactions

import rec_dist
from rec_dist import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.engine.settings import Recipe
from rec_dist.layers.norm import statistics_over
from rec_dist.models import DeepSettings, Embedded, padded
from rec_dist.own_models.choosing import chosen, model_type

EXAMPLE = ROOT / "examples/own_model.py"
PLAIN = Path(__file__).with_name("plain_modules.py")
SGD = {"optimizer": "sgd", "learning_rate": 0.1, "table_optimizer": "sgd", "table_learning_rate": 1.0}


def write_model(folder, init="self.out = nn.Linear(settings.dim, 1)", result=None, top=""):
    """`top` is line 2, `init` line 6 and the result line 8, where forward begins on line 7."""
    lines = [
        "import os, random, torch; from torch import nn; from rec_dist.models import *",
        top,
        "class Mine(nn.Module):",
        "    def __init__(self, schema, settings):",
        "        super().__init__()",
        f"        {init}",
        "    def forward(self, x):",
        f"        return {result or 'x.linear + self.out(x.vectors.sum(1))[:, 0]'}",
    ]
    (folder / "mine.py").write_text("\n".join(lines))
    return f"{folder}/mine.py:Mine"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("small"), [40, 21], fields=LISTS)


def test_the_example_trains_resumes_compares_predicts_and_exports_after_all_has_moved(cli, raw, data, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    model = f"{shutil.copy(EXAMPLE, tmp_path)}:GatedMLP"
    words = ["train", data, "--model", f"{model},lr", "--out", tmp_path / "runs", "--json", "--set=hidden=8"]
    status, out, error = cli(*words, "--set=squeeze=3", "--set=GatedMLP.dim=4", "--set=epochs=1")
    assert status == 0, error
    assert {run["model"] for run in json.loads(out)["runs"]} == {"GatedMLP", "lr"}
    (tmp_path / "own_model.py").unlink()
    run = (tmp_path / "runs/GatedMLP").rename(tmp_path / "moved")
    assert (run / "model_source.py").read_bytes() == EXAMPLE.read_bytes()
    assert stored_state(run)["model.gate.0.weight"].shape == (3, 39)

    resumed = rec_dist.train(data, f"{run}/model_source.py:GatedMLP", run, resume=True, epochs=2)
    unbroken = rec_dist.train(data, f"{EXAMPLE}:GatedMLP", tmp_path / "whole", squeeze=3, dim=4, hidden=8, epochs=2)
    torch.testing.assert_close(stored_state(run), stored_state(tmp_path / "whole"), atol=0, rtol=0)
    assert resumed.validation.auc == unbroken.validation.auc == rec_dist.evaluate(run, split="valid").auc > 0.55
    assert cli("predict", run, raw, "--out", tmp_path / "scores.parquet")[0] == 0
    assert len(set(pq.read_table(tmp_path / "scores.parquet")["score"].to_pylist())) > 2900
    assert cli("export", run, "--out", tmp_path / "export")[0] == 0
    assert not list(tmp_path.glob("export/**/*.py"))
    scores = pq.read_table(tmp_path / "scores.parquet")["score"].to_numpy()
    assert rec_dist.load(tmp_path / "export").predict(raw) == pytest.approx(scores, abs=1e-5)
    assert cli("report", run, tmp_path / "runs/lr", "--out", tmp_path / "report.html")[0] == 0
    assert "GatedMLP" in (tmp_path / "report.html").read_text()


def test_bench_and_plan_take_a_file_or_a_class(small):
    assert rec_dist.bench(f"{PLAIN}:Normed", data=small, seconds=0).model == "Normed"
    forecast = rec_dist.plan(small, Normed, dim=4)
    weights = sum(p.nbytes for p in Normed(Schema.load(small), DeepSettings(dim=4)).parameters())
    assert forecast.dense_bytes == 4 * (weights + 8)  # with the bias and one raw number's weight


def test_batch_norms_compute_what_torchs_do(small):
    schema, settings = Schema.load(small), DeepSettings(dim=5)
    models, outcomes = [], []
    for kind in (Normed, model_type(chosen(f"{PLAIN}:Normed"))):
        torch.manual_seed(0)
        models.append(model := kind(schema, settings))
        x = Embedded(torch.randn(9, schema.num_fields, 5) + 1, torch.randn(9), torch.randn(9, 1))
        (trained := model(x)).square().sum().backward()
        outcomes.append([trained, model.eval()(x), {name: p.grad for name, p in model.named_parameters()}])
    torch.testing.assert_close(*outcomes, atol=1e-5, rtol=1e-4)
    assert not any(isinstance(part, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d) for part in models[1].modules())


@pytest.mark.parametrize(("name", "protocol"), [("Normed", None), ("Attentive", "din"), ("Recent", "comirec")])
def test_workers_do_not_change_the_result(pool, small, tmp_path, name, protocol):
    """The pool's processes never see the file. The batch does not divide by three, so some rows only fill it."""
    data, file = tmp_path / "data" if protocol else small, Path(shutil.copy(PLAIN, tmp_path))
    if protocol:
        write_interactions(tmp_path, 60, 30)(data, protocol=protocol, min_count=1)
    settings = SGD | {"dim": 11, "init_std": 0.3, "batch_size": 32, "max_steps": 2}
    rec_dist.train(data, f"{file}:{name}", tmp_path / "one", **settings)
    job = make_job(data, f"{file}:{name}", 3, sharding="table_wise", **settings)
    file.unlink()
    pool.train(job, tmp_path / "three")
    before, after = initial_weights(make_job(data, job.recipe.choice, **settings)), stored_state(tmp_path / "three")
    torch.testing.assert_close(after, stored_state(tmp_path / "one"), atol=1e-5, rtol=0)
    moved = [key for key in before if (before[key] - after[key]).abs().max() > 1e-4]
    assert all(any(part in key for key in moved) for part in ("table/", ".weight", ".mean", ".variance"))
    if protocol:
        rec_dist.export(tmp_path / "three", tmp_path / "export")
        run, export = (scores_from(rec_dist.load(tmp_path / name)) for name in ("three", "export"))
        assert export == pytest.approx(run, abs=1e-5)


def scores_from(model):
    if model.schema.for_retrieval:
        return model.recommend(history=["i1", "i6"], top=4)[0].scores
    return model.predict([{"item": "i1", "history": ["i6", "i2"]}, {"item": "i3", "history": []}])


@pytest.mark.parametrize(("name", "protocol"), [("Pooled", "din"), ("Recency", "comirec")])
def test_the_manuals_models_learn(tmp_path, name, protocol):
    (tmp_path / "mine.py").write_text(dict(blocks("docs/own-models.md"))["python"])
    write_interactions(tmp_path, 600, 100)(tmp_path / "data", protocol=protocol)
    own = {"cutoffs": [20]} if protocol == "comirec" else {}
    rec_dist.train(tmp_path / "data", f"{tmp_path}/mine.py:{name}", tmp_path / "run", dim=8, epochs=4, **own)
    figures = rec_dist.evaluate(tmp_path / "run").as_dict()
    assert figures["auc" if protocol == "din" else "recall@20"] > 0.75


def test_padded_keeps_the_end_of_each_list():
    history, real = padded(torch.arange(1.0, 6)[:, None], torch.tensor([1, 0, 4]), 3)
    assert history[..., 0].tolist() == [[1, 0, 0], [0, 0, 0], [3, 4, 5]]
    assert real.tolist() == [[True, False, False], [False] * 3, [True] * 3]


NORM = "self.n = nn.BatchNorm1d(16)"
COUNTING = "self.register_buffer('seen', torch.zeros(()))"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": "def broken(:"}, "line 2: SyntaxError: invalid syntax\n    def broken(:"),
        ({"top": "import my_helpers"}, "line 2: ModuleNotFoundError: No module named 'my_helpers'. Only this file"),
        ({"top": "raise SystemExit(0)"}, "line 2: SystemExit"),
        ({"init": "self.out = nn.Linear(settings.width, 1)"}, "line 6: AttributeError"),
        ({"init": "self.out = nn.LazyLinear(1)"}, "line 4: out.weight belongs to a lazy module"),
        ({"init": "self.w = nn.Parameter(torch.tensor(random.random()))"}, "w would start differently on each worker"),
        ({"init": "self.out = nn.Linear(3, 1).double()"}, "weights must be float32"),
        ({"init": "self.register_buffer('mask', torch.zeros(1).log())"}, "persistent=False"),
        ({"init": "self.n = nn.BatchNorm1d(3, momentum=None)"}, "n: a batch norm needs a momentum"),
        ({"init": NORM, "result": "self.n(x.vectors.flatten(0, 1))[::8, 0]"}, "line 8: a batch norm"),
        ({"result": "self.out(x.flat)"}, "line 8: RuntimeError: mat1 and mat2 shapes cannot be multiplied"),
        ({"result": "x.linear + self.out(x.vectors.sum(1))"}, "line 7: forward returned shape [32, 32]: expected one"),
        ({"result": "None"}, "line 7: forward returned NoneType"),
        ({"result": "x.linear - x.linear.mean()"}, "line 7: a row's output depends on other rows"),
        ({"init": COUNTING, "result": "x.linear + 0 * self.seen.add_(x.raw.sum())"}, "the buffer seen follows"),
    ],
)
def test_a_mistake_is_told_with_its_line(cli, small, tmp_path, parts, message):
    model = write_model(tmp_path, **parts)
    status, _, error = cli("train", small, "--model", model, "--out", tmp_path / "run", "--set=batch_size=32")
    assert (status, f"error: {tmp_path}/mine.py, line" in error, message in error) == (2, True, True), error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:Mine", "absent.py: no such file"),
        ("mine.py", "name the class too"),
        ("mine.py:Min", "there is no class Min; its modules are: Mine, Bare, Alone, Loose, Needy, Twice, Mixed, fm"),
        ("mine.py:Plain", "line 9: Plain is not a subclass of torch.nn.Module"),
        ("mine.py:Bare", "Bare has no forward method"),
        ("mine.py:Alone", r"built from \(width\): expected \(schema, settings\)"),
        ("mine.py:Loose", "its settings must be a subclass of"),
        ("mine.py:Needy", "its setting heads needs a default"),
        ("mine.py:Twice", "Twice has a setting l2, which all models have already"),
        ("mine.py:Mixed", "a model of `Behaviour` needs BehaviourSettings"),
        ("mine.py:fm", "fm is the name of a built-in model"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, name, message):
    write_model(tmp_path)
    others = """
        class Plain: ...
        class Bare(nn.Module): ...
        class Alone(Mine):
            def __init__(self, width): ...
        class Loose(Mine):
            settings_type = dict
        class Needy(Mine):
            class settings_type(DeepSettings):
                heads: int
        class Twice(Mine):
            class settings_type(DeepSettings):
                l2: float = 0
        class Mixed(Mine):
            settings_type = DeepSettings
            def forward(self, x: Behaviour): ...
        class fm(Mine): ...
    """
    with (tmp_path / "mine.py").open("a") as file:
        file.write(dedent(others))
    with pytest.raises(UserError, match=message):
        Recipe.parse(chosen(f"{tmp_path}/{name}"), {})


def test_an_inherited_setting_that_the_model_ignores_is_refused(small, tmp_path):
    with pytest.raises(UserError, match="setting dropout has no effect, as Mine never reads it"):
        rec_dist.plan(small, write_model(tmp_path), dropout=0.5)
    for init in ("self.mlp = settings.mlp(3)", "self.later = lambda: settings", "self.all = settings.model_dump()"):
        assert rec_dist.plan(small, write_model(tmp_path, init), dropout=0.5).tables


def test_a_lost_worker_is_not_blamed_on_the_model(small):
    """Ray restarts the job only if the error is still gloo's."""
    schema = Schema.load(small)
    model = model_type(chosen(Normed))(schema, DeepSettings())
    x = Embedded(torch.randn(4, schema.num_fields, 16), torch.randn(4), torch.randn(4, 1))
    with statistics_over(torch.ones(4), Ranks(0, 2).sum), pytest.raises(ValueError, match="process group"):
        model(x)


def test_resuming_with_changed_code_is_refused_but_a_warm_start_is_not(small, tmp_path):
    rec_dist.train(small, write_model(tmp_path), tmp_path / "run", max_steps=1)
    with pytest.raises(UserError, match=r"mine\.py is not the code that it trained with.*run/model_source\.py:Mine"):
        rec_dist.train(small, write_model(tmp_path, result="x.linear"), tmp_path / "run", resume=True, max_steps=2)
    rec_dist.train(small, f"{tmp_path}/mine.py:Mine", tmp_path / "next", init=tmp_path / "run", max_steps=1)
    before, after = (stored_state(tmp_path / name)["table/item"] for name in ("run", "next"))
    assert torch.equal(before[:, :-1], after[:, :-1])  # the changed code leaves the vectors alone
    rec_dist.train(small, f"{tmp_path}/mine.py:Mine", tmp_path / "run", overwrite=True, max_steps=1)
    assert (tmp_path / "run/model_source.py").read_text().endswith("return x.linear")


def test_a_strangers_code_runs_only_once_it_is_trusted(cli, raw, data, tmp_path, monkeypatch):
    run, mark = tmp_path / "run", tmp_path / "has-run"
    rec_dist.train(data, write_model(tmp_path), run, max_steps=1)
    model = write_model(tmp_path, top=f"open({str(mark)!r}, 'w').close()")
    code, record = (tmp_path / "mine.py").read_text(), json.loads((run / "run.json").read_text())
    commands = [
        ["evaluate", run],
        ["predict", run, raw, "--out", tmp_path / "scores.csv"],
        ["compare", run],
        ["report", run, "--out", tmp_path / "report.html"],
        ["train", data, "--model", "fm", "--out", run, "--resume"],
    ]

    def refusals(**changes):
        (run / "run.json").write_text(json.dumps(record | {"recipe": record["recipe"] | changes}))
        results = [cli(*words) for words in commands]
        assert ({status for status, _, _ in results}, mark.exists()) == ({2}, False)
        return [error for _, _, error in results]

    refusals(model=model, source_sha256=None)
    refusals(_source={"name": "Mine", "text": code, "origin": "x"})
    (run / "model_source.py").write_text(code)
    assert all("has been changed" in error for error in refusals())
    assert cli("trust", run)[0] == 2
    for error in refusals(source_sha256=hashlib.sha256(code.encode()).hexdigest()):
        assert f"Read {run}/model_source.py" in error
        assert error.endswith(f"rec-dist trust {run}\n")
    assert (cli("trust", run)[0], mark.exists()) == (0, False)
    assert (cli("evaluate", run)[0], mark.exists()) == (0, True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user's"))
    assert cli("evaluate", run)[0] == 2


CELLS = [
    "import torch.nn as nn\nfrom torch.nn.functional import gelu as bend\nfrom rec_dist.models import *\nWIDTH = 2 + 3",
    "class Sizes(DeepSettings):\n    extra: Widths = (WIDTH,)\n\nx = object()",
    "def head(width):\n    return nn.Linear(width, 1)",
    "class Mine(nn.Module): ...",
    "class Mine(nn.Module):\n"
    "    def __init__(self, schema, settings: Sizes):\n"
    "        super().__init__()\n"
    "        self.first, self.out = nn.Linear(settings.dim, *settings.extra), head(*settings.extra)\n"
    "    def forward(self, x):\n"
    "        return x.linear + self.out(bend(self.first(x.vectors.sum(1))))[:, 0]",
]


def run_script(path, *parts):
    path.write_text("\n".join(["import rec_dist", *parts]))
    return runpy.run_path(str(path), run_name="script")


def test_a_class_leaves_the_rest_of_its_script_behind(small, tmp_path):
    train = f"result = rec_dist.train({str(small)!r}, Mine, {str(tmp_path / 'run')!r}, batch_size=8, "
    run_script(tmp_path / "first.py", *CELLS, f"{train}max_steps=1)")
    assert run_script(tmp_path / "second.py", *CELLS, f"{train}max_steps=3, resume=True)")["result"].steps == 3
    assert stored_state(tmp_path / "run")["model.first.weight"].shape == (5, 16)

    with pytest.raises(UserError, match="it uses WIDTH, which is no import, class, function or plain constant"):
        run_script(tmp_path / "third.py", *CELLS, "WIDTH = x", f"{train})")
    with pytest.raises(UserError, match="is not defined at the top level"):
        run_script(tmp_path / "fourth.py", *CELLS[:3], "def main():", indent(f"{CELLS[4]}\n{train})", " "), "main()")
    with pytest.raises(UserError, match='if __name__ == "__main__"'):
        run_script(tmp_path / "fifth.py", *CELLS, f"{train})".replace("Mine", repr(f"{tmp_path}/fifth.py:Mine")))


def test_a_class_from_a_notebook(small, tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    shell = InteractiveShell()
    for cell in [*CELLS, "%xmode Plain", "not Python at all"]:
        shell.run_cell(cell, store_history=True)
    rec_dist.train(small, shell.user_ns["Mine"], tmp_path / "run", max_steps=1, extra=[7])
    assert stored_state(tmp_path / "run")["model.first.weight"].shape == (7, 16)
