import csv
import json
import shutil
from datetime import datetime

import formulas
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from samples import line, read_split, stored_state
from sklearn.metrics import log_loss, roc_auc_score
from tables import click_log, save, sparse_lines, without

from rec_dist import UserError, evaluate, predict, prepare, train
from rec_dist.engine import tensor_files
from rec_dist.engine.runs import Run
from rec_dist.preparation import text
from rec_dist.preparation.criteo import CATEGORICAL, COLUMNS
from rec_dist.serving.evaluating import Trial
from rec_dist.serving.scoring import scoring_job


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_evaluate_equals_scikit_learn_on_the_plain_model(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_files, "_FILE_BYTES", 3000)  # tables then span files
    train(data, "fm", tmp_path, max_steps=9)
    assert len(list(tmp_path.rglob("tables-*"))) > 10
    rows = read_split(data, "test").to_pylist()
    labels = [row["label"] for row in rows]
    weights = {name: tensor.double() for name, tensor in stored_state(tmp_path).items()}
    opened = Run.open(tmp_path)
    scores = formulas.logits("fm", weights, opened.schema.fields, rows, opened.file.recipe.values).sigmoid()
    expected = {
        "rows": 300,
        "auc": roc_auc_score(labels, scores),
        "logloss": log_loss(labels, scores),
    }
    found = json.loads(cli("evaluate", tmp_path, "--json")[1])
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("workers", [2, 3])
def test_evaluate_on_several_ranks(pool, data, run, workers):
    opened = Run.open(run)
    work = Trial(opened, scoring_job(opened, data, workers, "cpu"), "test").evaluate
    shared, alone = pool.run(workers, work)[0], evaluate(run)
    assert (shared.rows, shared.values) == (alone.rows, pytest.approx(alone.values, abs=1e-6))
    assert shared.intervals == {name: pytest.approx(ends, abs=1e-6) for name, ends in alone.intervals.items()}


def test_predict_keeps_the_input_order_and_needs_no_label(raw, run, tmp_path, monkeypatch):
    lines = raw.read_text().splitlines(keepends=True)
    (tmp_path / "backwards.txt").write_text("".join(row[2:] for row in reversed(lines)))
    assert predict(run, raw, tmp_path / "a.csv").rows == 3000
    monkeypatch.setattr(text, "BLOCK_BYTES", 50_000)
    predict(run, tmp_path / "backwards.txt", tmp_path / "b.parquet", keep=["I2"])
    scores, backwards = (
        [float(row["score"]) for row in read_csv(tmp_path / "a.csv")],
        pq.read_table(tmp_path / "b.parquet"),
    )
    assert backwards["score"].to_pylist()[::-1] == pytest.approx(scores, abs=1e-6)
    assert backwards["I2"].to_pylist()[::-1] == [row.split("\t")[2] for row in lines]
    labels, metrics = [int(row[0]) for row in lines], evaluate(run, data=raw)
    assert (metrics.auc, metrics.logloss) == pytest.approx(
        (roc_auc_score(labels, scores), log_loss(labels, scores)), abs=1e-6
    )


def test_missing_and_unseen_score_differently(run, tmp_path):
    (tmp_path / "in.txt").write_text(line(C3="") + line(C3="never seen") + line(C3="nor this"))
    predict(run, tmp_path / "in.txt", tmp_path / "out.csv")
    missing, unseen, other = (float(row["score"]) for row in read_csv(tmp_path / "out.csv"))
    assert unseen == pytest.approx(other, abs=1e-7)
    assert missing != pytest.approx(unseen, abs=1e-5)


def test_kept_text_is_no_formula_in_a_spreadsheet(run, tmp_path):
    (tmp_path / "in.txt").write_text(line(I1=-1, C1="=1+1") + line(I1="2.0", C1="007"))
    predict(run, tmp_path / "in.txt", tmp_path / "out.csv", keep=["I1", "C1"])
    assert [(row["I1"], row["C1"]) for row in read_csv(tmp_path / "out.csv")] == [("-1", "'=1+1"), ("2.0", "007")]


def test_predict_loses_nothing_and_leaves_nothing_half_written(cli, raw, run, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50_000)
    bad, out = tmp_path / "bad.csv", tmp_path / "out.csv"
    bad.write_text(raw.read_text() + "1\t2\n")
    out.write_text("earlier")
    for words, message in [
        ([raw, "--out", out], "--overwrite"),
        ([bad, "--out", out, "--overwrite"], "line 3001"),
        ([bad, "--out", bad, "--overwrite"], "is the input file"),
        ([raw, "--out", out, "--overwrite", "--keep", "C99"], "no column C99"),
        ([raw, "--out", "gs://bucket/out.csv"], "expected a local path"),
        ([raw, "--out", tmp_path / "out.txt"], ".csv or .parquet"),
    ]:
        status, _, error = cli("predict", run, *words)
        assert (status, message in error) == (2, True)
    assert out.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [bad, out]


def test_another_split_of_the_same_rows_is_not_a_test_set(raw, tmp_path):
    for seed in (0, 1):
        prepare("criteo", raw, tmp_path / str(seed), hash_buckets=100, dense="vector", seed=seed)
    train(tmp_path / "0", "lr", tmp_path / "run", max_steps=1)
    with pytest.raises(UserError, match="not the data that"):
        evaluate(tmp_path / "run", data=tmp_path / "1")


def test_kept_columns_are_unchanged(run, tmp_path):
    values = ["Smith, John", " a ; b ", "=1+1", ""]
    (tmp_path / "in.txt").write_text("".join(line(C1=value) for value in values))
    predict(run, tmp_path / "in.txt", tmp_path / "out.parquet", keep=["C1"])
    assert pq.read_table(tmp_path / "out.parquet")["C1"].to_pylist() == values


def test_a_run_works_after_it_moves(raw, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    prepare("criteo", raw, old / "data")
    train(old / "data", "lr", old / "run", max_steps=3)
    metrics = evaluate(old / "run")
    old.rename(new)
    assert evaluate(new / "run") == metrics
    (new / "data").rename(tmp_path / "elsewhere")
    assert evaluate(new / "run", data=tmp_path / "elsewhere") == metrics
    prepare("criteo", raw, new / "data", seed=5)
    with pytest.raises(UserError, match="no longer at"):
        evaluate(new / "run")
    with pytest.raises(UserError, match="not the data that"):
        evaluate(new / "run", data=new / "data")
    assert predict(new / "run", raw, tmp_path / "out.csv").rows == 3000


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("tables-0-0.safetensors", lambda content: content[:-100], "checkpoint is damaged"),
        ("tables-0-0.safetensors", lambda content: content[:-100] + bytes(100), "fails its checksum"),
        ("dense.safetensors", lambda content: content[:-100] + bytes(100), "fails its checksum"),
        ("dense.safetensors", lambda content: b"", "checkpoint is damaged"),
        ("run.json", lambda content: content[:50], "run.json is damaged"),
        ("run.json", lambda content: content.replace(b'"format_version": 1', b'"format_version": 99'), "version 99"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(run, tmp_path, pattern, change, message):
    shutil.copytree(run, tmp_path / "run")
    for path in tmp_path.rglob(pattern):
        path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        evaluate(tmp_path / "run")


def scores_of(run, raw, out, **options):
    predict(run, raw, out, overwrite=True, **options)
    return pq.read_table(out)["score"].to_pylist()


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """A run with every kind of column, prepared from CSV. The folder also holds its test rows, as test.csv."""
    folder, rows = tmp_path_factory.mktemp("table"), click_log(400)
    files = {"test": save(folder / "test.csv", rows[300:]), "share": "item,history", "weight": "serial"}
    prepare("table", save(folder / "train.csv", rows[:300]), folder / "data", **files)
    train(folder / "data", "fm", folder / "run", epochs=1)
    return folder / "run"


def test_raw_rows_score_as_prepared_ones_do(table_run, tmp_path):
    rows, raw = click_log(400)[300:], table_run.parent / "test.csv"
    scores = scores_of(table_run, raw, tmp_path / "out.parquet")
    labels, weights = ([row[name] for row in rows] for name in ("label", "serial"))
    expected = [metric(labels, scores, sample_weight=weights) for metric in (roc_auc_score, log_loss)]
    for metrics in (evaluate(table_run), evaluate(table_run, data=raw)):
        assert [metrics.auc, metrics.logloss] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl.gz", "in.csv"])
def test_every_format_scores_alike(table_run, tmp_path, name):
    rows = without(click_log(400)[300:], "label", "serial")
    rows = [{"extra": n} | {key.upper(): row[key] for key in reversed(row)} for n, row in enumerate(rows)]
    save(tmp_path / "rows" / f"0{name}", rows[:40])
    save(tmp_path / "rows" / f"1{name}", rows[40:])
    expected = scores_of(table_run, table_run.parent / "test.csv", tmp_path / "a.parquet")
    found = scores_of(table_run, tmp_path / "rows", tmp_path / "b.parquet", keep=["extra", "user"])
    assert found == pytest.approx(expected, abs=1e-7)
    kept = pq.read_table(tmp_path / "b.parquet").to_pydict()
    assert [str(user or "") for user in kept["user"]] == [str(row["USER"] or "") for row in rows]
    assert kept["extra"] == [n if name == "in.parquet" else str(n) for n in range(100)]
    with pytest.raises(UserError, match="no column item"):
        predict(table_run, save(tmp_path / name, without(rows, "ITEM")), tmp_path / "c.csv")
    with pytest.raises(UserError, match="no column label"):
        evaluate(table_run, data=tmp_path / "rows")


def test_kept_lists_and_dates_are_text_in_csv(table_run, tmp_path):
    rows = click_log(20)
    predict(table_run, save(tmp_path / "in.parquet", rows), tmp_path / "out.csv", keep=["history", "when"])
    kept = [(json.loads(row["history"]), datetime.fromisoformat(row["when"])) for row in read_csv(tmp_path / "out.csv")]
    assert kept == [(row["history"], row["when"]) for row in rows]


def test_criteo_rows_score_alike_from_parquet(raw, run, tmp_path):
    table = pyarrow.csv.read_csv(
        raw,
        pyarrow.csv.ReadOptions(column_names=COLUMNS),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(CATEGORICAL, "string")),
    )
    pq.write_table(table, tmp_path / "in.parquet")
    out = tmp_path / "out.parquet"
    assert scores_of(run, tmp_path / "in.parquet", out) == scores_of(run, raw, out)


@pytest.mark.parametrize(("kind", "unknown"), [("libffm", " 77:1:1"), ("libsvm", "")])
def test_sparse_rows_score_as_prepared_ones_do(tmp_path, kind, unknown):
    lines = sparse_lines(kind)
    unlabelled = [f"{line[2:-1]}{unknown}\n" for line in lines[150:]]
    for name, part in {"train": lines[:150], "test": lines[150:], "new": unlabelled}.items():
        (tmp_path / name).write_text("".join(part))
    prepare(kind, tmp_path / "train", tmp_path / "data", test=tmp_path / "test")
    train(tmp_path / "data", "lr", tmp_path / "run", epochs=1)
    scores = scores_of(tmp_path / "run", tmp_path / "new", tmp_path / "out.parquet")
    expected = log_loss([int(line[0]) for line in lines[150:]], scores)
    for metrics in (evaluate(tmp_path / "run"), evaluate(tmp_path / "run", data=tmp_path / "test")):
        assert metrics.logloss == pytest.approx(expected, abs=1e-5)
