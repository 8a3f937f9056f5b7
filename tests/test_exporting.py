"""An export as a folder: what reads it, how small it can be, and what is refused."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
from behaviour import stored
from export_logs import prepare_clicks
from safetensors.numpy import load_file
from samples import contents
from shop import prepare_shop
from sklearn.metrics import roc_auc_score
from tables import save

import rec_dist
from rec_dist import UserError
from rec_dist.exporting import pipeline, tracing
from rec_dist.exporting.forward import Forward
from rec_dist.exporting.index import write_index
from rec_dist.exports.graph import Graph
from rec_dist.exports.manifest import Inputs
from rec_dist.exports.weights import VECTORS, Streamed, restored_vectors, stored_vectors, write_weights
from rec_dist.layers.pooling import gathered

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def exported(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    rec_dist.export(shop / "fm", folder)
    return folder


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_manuals_example_needs_only_onnx_runtime(tmp_path):
    rows = [{"label": n % 3 == 0, "site": f"s{n % 3}", "tags": [f"t{t}" for t in range(n % 4)]} for n in range(200)]
    rec_dist.prepare("table", save(tmp_path / "log.parquet", rows), tmp_path / "data")
    rec_dist.train(tmp_path / "data", "deepfm", tmp_path / "run", hidden=[4], max_steps=5)
    rec_dist.export(tmp_path / "run", tmp_path / "export")
    example = (HERE.parent / "docs/exporting.md").read_text().split("```python\n")[2].split("```")[0]
    start = "import os, sys; os.chdir(sys.argv[1]); sys.modules.update(rec_dist=None, torch=None)\n"
    asked = [{"site": "s0", "tags": ["t0", "t2"]}, {"site": "new", "tags": []}, {"site": None, "tags": ["t1"]}]
    assert python(start + example, tmp_path) == pytest.approx(rec_dist.load(tmp_path / "run").predict(asked), abs=1e-6)


def test_scoring_imports_no_torch_and_sends_no_telemetry(shop, exported, retrievers, tmp_path):
    valid = prepare_clicks(tmp_path)
    rec_dist.export(retrievers / "kgat", tmp_path / "kgat")
    for model, settings in {"poly2": {"pair_buckets": 99}, "gbdt-lr": {"trees": 3}}.items():
        rec_dist.train(tmp_path / "data", model, tmp_path / f"{model}-run", max_steps=2, **settings)
        rec_dist.export(tmp_path / f"{model}-run", tmp_path / model)
    code = """
import json, os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
import rec_dist
graph, *pairs = sys.argv[1:]
sizes = [len(rec_dist.load(folder).predict(raw)) for folder, raw in zip(pairs[::2], pairs[1::2])]
[found] = rec_dist.load(graph).recommend(user="0", top=3)
heavy = sorted({"torch", "ray", "torchrec", "fbgemm_gpu", "onnx"} & sys.modules.keys())
print(json.dumps([sizes, len(found.items), heavy, os.environ["ORT_DISABLE_TELEMETRY"]]))
"""
    pairs = exported, shop / "test.parquet", tmp_path / "poly2", valid, tmp_path / "gbdt-lr", valid
    assert python(code, tmp_path / "kgat", *pairs) == [[600, 300, 300], 3, [], "1"]


def test_the_files_are_standard_and_hold_the_runs_weights(shop, exported):
    onnx.checker.check_model(exported / "model.onnx", full_check=True)
    graph = onnx.load(exported / "model.onnx")
    assert {entry.domain for entry in graph.opset_import} == {""}
    assert str(HERE.parent).encode() not in (exported / "model.onnx").read_bytes()
    tensors, manifest = load_file(exported / "weights.safetensors"), json.loads((exported / "export.json").read_text())
    run, items = rec_dist.load(shop / "fm"), manifest["tables"]["item"]
    assert (tensors[VECTORS][items["first"] :][1 : items["count"] - 1] == run.embeddings("item").matrix).all()
    assert tensors.keys() == {VECTORS, "tables.first_order", "dense.bias"}


def test_threads_may_share_an_export(shop, exported):
    model, rows = rec_dist.load(exported), pq.read_table(shop / "test.parquet")
    with ThreadPoolExecutor(4) as threads:
        parts = list(threads.map(model.predict, (rows[start : start + 30] for start in range(0, 600, 30))))
    assert np.concatenate(parts) == pytest.approx(model.predict(rows), abs=1e-6)


@pytest.mark.parametrize(("tables", "kind"), [("fp16", np.float16), ("int8", np.int8)])
def test_the_printed_change_in_auc_is_that_of_the_export(cli, shop, exported, tmp_path, tables, kind):
    status, out, _ = cli("export", shop / "fm", "--out", tmp_path, "--tables", tables, "--json")
    change, rows = json.loads(out)["change"], pq.read_table(shop / "test.parquet")
    scores = [rec_dist.load(folder).predict(rows) for folder in (exported, tmp_path)]
    before, after = (roc_auc_score(rows["label"], own, sample_weight=rows["weight"]) for own in scores)
    assert (status, change["metric"], change["split"]) == (0, "auc", "test")
    assert [change["before"], change["after"]] == pytest.approx([before, after], abs=1e-6)
    assert 0 < np.abs(scores[0] - scores[1]).max() < 0.02
    assert load_file(tmp_path / "weights.safetensors")[VECTORS].dtype == kind


def test_int8_is_within_half_a_step():
    vectors = (
        np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
        * np.float32(10) ** np.arange(-25, 25, dtype=np.float32)[:, None]
    )
    vectors[3] = 0
    errors = np.abs(restored_vectors(stored_vectors(vectors, "int8")) - vectors)
    assert (errors.max(1) <= np.abs(vectors).max(1) / 253).all()


def test_the_printed_change_in_recall_is_that_of_the_export(cli, retrievers, tmp_path):
    status, out, _ = cli("export", retrievers / "bpr-mf", "--out", tmp_path, "--tables", "int8")
    model, users = rec_dist.load(tmp_path), stored(retrievers / "data")
    targets = {user: new for user, (train, valid, test) in users.items() if (new := set(test) - {*train, *valid})}
    recall = np.mean(
        [len(targets[f.user] & set(f.items)) / len(targets[f.user]) for f in model.recommend(users=list(targets))]
    )
    assert status == 0
    assert f"{rec_dist.evaluate(retrievers / 'bpr-mf')['recall@10']:.6f} in fp32, {recall:.6f} as exported" in out
    assert "items.faiss: recall" in out
    items, queries = (
        np.float32(pq.read_table(tmp_path / f"vectors/{n}.parquet")["vector"].to_pylist()) for n in ("items", "users")
    )
    best = faiss.read_index(str(tmp_path / "items.faiss")).search(queries, 5)[1]
    assert ((queries @ items.T).argmax(1)[:, None] == best).any(1).mean() > 0.95


def test_the_index_searches_widely_enough_and_tells_its_recall(tmp_path):
    rng = np.random.default_rng(0)
    items, users = (rng.standard_normal((rows, 64), np.float32) for rows in (6000, 400))
    result = write_index(tmp_path, items, users, "fp32")
    found = faiss.read_index(str(tmp_path / "items.faiss")).search(users[200:], 50)[1]
    exact = np.argsort(-users[200:] @ items.T)[:, :50]
    recall = np.mean([len({*ours} & {*theirs}) / 50 for ours, theirs in zip(found, exact, strict=True)])
    assert result.recall == pytest.approx(recall, abs=1e-3)
    assert 0.95 < recall < 1
    assert result.breadth > 50


def test_it_needs_no_data_and_says_what_it_then_cannot_measure(cli, retrievers, tmp_path):
    prepare_shop(tmp_path, tmp_path / "data")
    rec_dist.train(tmp_path / "data", "lr", tmp_path / "run", max_steps=3)
    (tmp_path / "data").rename(tmp_path / "moved")
    status, out, err = cli("export", tmp_path / "run", "--out", tmp_path / "a", "--tables", "fp16")
    assert (status, "AUC changes" in out) == (0, False)
    assert "change in AUC is not measured" in " ".join(err.split())
    assert rec_dist.export(tmp_path / "run", tmp_path / "b", tables="fp16", data=tmp_path / "moved").change
    assert contents(tmp_path / "a")["weights.safetensors"] == contents(tmp_path / "b")["weights.safetensors"]


def test_an_export_appears_whole_and_replaces_only_an_export(retrievers, tmp_path, monkeypatch):
    run, out = retrievers / "kgat", tmp_path / "out"
    rec_dist.export(run, out)
    before = contents(out)
    with pytest.raises(UserError, match="pass --overwrite"):
        rec_dist.export(run, out)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "write_retrieval_files", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            rec_dist.export(run, out, tables="fp16", overwrite=True)
    assert (contents(out), list(tmp_path.iterdir())) == (before, [out])
    rec_dist.export(run, out, tables="fp16", overwrite=True)
    assert contents(out).keys() == before.keys()
    assert contents(out) != before
    (out / "notes.txt").touch()
    for folder in (out, retrievers / "data", retrievers / "bpr-mf"):
        with pytest.raises(UserError, match="which this command did not write"):
            rec_dist.export(run, folder, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tables", "int4"], "int4"),
        (["--tables", "int8"], "lr has one number for each id"),
        (["--data", "data"], "--data has no effect"),
        (["--tables", "fp16", "--data", "nowhere"], "nowhere is not prepared data"),
        (["--out", "lr/export"], "lies in the run"),
    ],
)
def test_bad_options_are_refused(cli, shop, monkeypatch, options, message):
    monkeypatch.chdir(shop)
    status, _, err = cli("export", "lr", "--out", "never", *options)
    assert (status, message in err, (shop / "never").exists()) == (2, True, False)


def test_a_newer_or_damaged_export_is_refused(exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    for name in ("model.onnx", "weights.safetensors"):
        (copy / name).write_bytes((copy / name).read_bytes()[:-4])
        with pytest.raises(UserError, match=f"{name} is damaged"):
            rec_dist.load(copy)
    (copy / "export.json").write_text('{"format_version": 99, "novelty": true}')
    with pytest.raises(UserError, match=r"export\.json has format version 99"):
        rec_dist.load(copy)


def test_s3_holds_runs_and_exports(s3, shop):
    rec_dist.train(shop / "data", "lr", f"{s3}/run", max_steps=3)
    rec_dist.export(f"{s3}/run", f"{s3}/export")
    with pytest.raises(UserError, match="pass --overwrite"):
        rec_dist.export(f"{s3}/run", f"{s3}/export")
    scores = [rec_dist.load(f"{s3}/{name}").predict(shop / "test.parquet") for name in ("run", "export")]
    assert scores[1] == pytest.approx(scores[0], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ByValue", r"line 14: .*data-dependent"),
        ("BySize", "other scores for a batch of 1001"),
        ("RowByRow", "a loop over them"),
        ("Noisy", "other scores"),
    ],
)
def test_a_model_that_no_graph_can_stand_for_is_refused(shop, tmp_path, capfd, name, message):
    rec_dist.train(shop / "data", f"{HERE}/unexportable.py:{name}", tmp_path / "run", max_steps=1)
    with pytest.raises(UserError, match=message):
        rec_dist.export(tmp_path / "run", tmp_path / "export")
    assert list(tmp_path.iterdir()) == [tmp_path / "run"]
    assert capfd.readouterr() == ("", "")


class LookUp(Forward):
    inputs, output = Inputs(single=("id",)), "vectors"

    def forward(self, given):
        return gathered(given[VECTORS], given["ids"].long())


def test_a_table_may_pass_2_gb(tmp_path):
    """The file is a hole but for its last row, so it takes no room."""
    rows, last = 5_000_000, np.arange(256, dtype=np.float32)
    tables = {VECTORS: Streamed(last.dtype, (rows, 256), [])}
    write_weights(tmp_path / "weights.safetensors", tables)
    with (tmp_path / "weights.safetensors").open("r+b") as file:
        file.seek((rows - 1) * last.nbytes, 2)
        file.write(last.tobytes())
    tracing.save_graph(tracing.trace(LookUp({}), tables).model, tmp_path / "model.onnx", tables)
    found = Graph(tmp_path / "model.onnx", dict)({"ids": np.int32([[rows - 1], [7]])})
    assert (found[:, 0] == [last, 0 * last]).all()
