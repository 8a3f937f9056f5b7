"""Training options and published recipes, each against a plain loop or a known answer."""

from itertools import combinations

import formulas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from rank_pool import make_job
from samples import LISTS, VALUED, initial_weights, read_split, stored_state, write_data
from sklearn.metrics import log_loss, roc_auc_score

from rec_dist import UserError, evaluate, predict, prepare, train
from rec_dist.core.schema import WEIGHT, Field, Schema
from rec_dist.data.reader import Reader
from rec_dist.transforms import pairs

INTERACTING = ["poly2", "fm", "ffm", "deepfm", "nfm", "dcn", "dcnv2", "xdeepfm", "autoint", "gbdt-lr"]


def test_ffm_takes_libffms_steps_at_batch_size_1(tmp_path):
    rng = np.random.default_rng(0)
    given = {f.name: pa.array(rng.integers(1, 12, (30, 1)).tolist(), pa.list_(pa.int32())) for f in VALUED}
    given |= {f.values_column: pa.array(rng.random((30, 1)).tolist(), pa.list_(pa.float32())) for f in VALUED}
    data = write_data(tmp_path / "data", [30], fields=VALUED, **given)
    settings = {"batch_size": 1, "epochs": 1, "table_learning_rate": 0.2, "l2": 0.01}
    start = initial_weights(make_job(data, "ffm", **settings))
    w = np.array([table[:, :-1].view(12, 3, 4).numpy() for table in start.values()], float)
    assert 0 <= w.min() < 0.01 < 0.49 < w.max() < 0.5
    sums = np.ones_like(w)
    for row in Reader(data, Schema.load(data), "train", 1, 0, 1, seed=0).batches(0, 30):
        ids, x = ([row[name][0][0].as_py() for name in names] for names in ("012", [f.values_column for f in VALUED]))
        y, r, meetings = 2 * row["label"][0] - 1, 1 / np.dot(x, x), list(combinations(range(3), 2))
        kappa = -y / (1 + np.exp(y * r * sum(w[i, ids[i], j] @ w[j, ids[j], i] * x[i] * x[j] for i, j in meetings)))
        for i, j in meetings:
            places = (i, ids[i], j), (j, ids[j], i)
            gradients = [0.01 * w[a] + kappa * r * x[i] * x[j] * w[b] for a, b in (places, places[::-1])]
            for place, gradient in zip(places, gradients, strict=True):
                sums[place] += gradient**2
                w[place] -= 0.2 * gradient / np.sqrt(sums[place])
    train(data, "ffm", tmp_path / "run", **settings)
    ours = stored_state(tmp_path / "run")
    for i, j in ((i, j) for i in range(3) for j in range(3) if i != j):
        np.testing.assert_allclose(ours[f"table/{i}"][:, 4 * j : 4 * j + 4], w[i, :, j], atol=1e-5)


@pytest.mark.parametrize("workers", [1, 3])
def test_the_bars_recipe_equals_plain_torch(pool, tmp_path, workers):
    data = write_data(tmp_path / "data", [40], fields=LISTS)
    settings = {
        "dim": 4,
        "hidden": [6],
        "init_std": 0.3,
        "table_optimizer": "dense",
        "table_l2": 0.01,
        "clip_norm": 0.5,
    }
    job = make_job(data, "deepfm", workers, **settings, epochs=5, batch_size=64, learning_rate=0.01)
    weights = {
        name: tensor.double().requires_grad_()
        for name, tensor in initial_weights(make_job(data, "deepfm", **settings)).items()
    }
    optimizer, rows = torch.optim.Adam(weights.values(), 0.01, eps=0.01 / 64), read_split(data, "train").to_pylist()
    for _ in range(5):
        logits = formulas.logits("deepfm", weights, LISTS, rows, job.recipe.values)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, logits.new([row["label"] for row in rows]))
        optimizer.zero_grad()
        (loss + sum(0.005 * w.square().sum() for name, w in weights.items() if name.startswith("table/"))).backward()
        assert torch.nn.utils.clip_grad_norm_(weights.values(), 0.5) > 0.5
        optimizer.step()
    pool.train(job, tmp_path / "run")
    ours = stored_state(tmp_path / "run")
    torch.testing.assert_close({name: ours[name].double() for name in weights}, weights, atol=1e-5, rtol=0)


def test_down_sampling_keeps_all_positives_and_draws_alike_on_any_worker_count(tmp_path):
    labels = (np.random.default_rng(0).random(9000) < 0.1).astype(np.int32)
    data = write_data(tmp_path, [8997, 3], label=labels)

    def epoch(number, workers):
        readers = [Reader(data, Schema.load(data), "train", 50, n, workers, 0, 0.2) for n in range(workers)]
        steps = readers[0].steps_per_epoch
        batches = zip(*(reader.batches(number * steps, (number + 1) * steps) for reader in readers), strict=True)
        return [[int(n) - 1 for part in parts for n in part["serial"][part[WEIGHT] > 0]] for parts in batches]

    first, second = ([row for batch in epoch(number, 1) for row in batch] for number in (0, 1))
    assert epoch(1, 3) == epoch(1, 1)
    assert len(first) / len(epoch(0, 1)) == pytest.approx(50, rel=0.06)
    assert sorted(row for row in first if labels[row]) == np.flatnonzero(labels).tolist()
    assert (1 - labels[first]).sum() / (1 - labels).sum() == pytest.approx(0.2, abs=0.015)
    assert len(set(first) & set(second)) < 0.6 * len(first)


def prepared_table(folder, columns, **settings):
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    prepare("table", folder / "rows.parquet", folder / "data", **settings)
    return folder / "data"


def scores_of(run, raw):
    predict(run, raw, run.with_suffix(".parquet"))
    return pq.read_table(run.with_suffix(".parquet"))["score"].to_numpy()


@pytest.mark.parametrize("option", ["negative_rate", "weight"])
def test_probabilities_stay_true(tmp_path, option):
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 2, 40_000)
    clicks = rng.random(40_000) < np.where(kinds, 0.2, 0.04)
    columns = {"label": clicks, "kind": kinds}
    if option == "weight":  # the user has dropped negatives, and weighs the rest up
        kept = clicks | (rng.random(40_000) < 0.25)
        columns = {name: column[kept] for name, column in (columns | {"w": np.where(clicks, 1.0, 4.0)}).items()}
    data = prepared_table(tmp_path, columns, **{"weight": "w"} if option == "weight" else {})
    train(data, "lr", tmp_path / "run", table_learning_rate=0.2, **{} if option == "weight" else {option: 0.25})
    scores = scores_of(tmp_path / "run", tmp_path / "rows.parquet").round(12)  # the last bit would break ties
    assert np.unique(scores) == pytest.approx([0.04, 0.2], rel=0.12)
    metrics, labels = evaluate(tmp_path / "run", data=tmp_path / "rows.parquet"), columns["label"]
    expected = [metric(labels, scores, sample_weight=columns.get("w")) for metric in (roc_auc_score, log_loss)]
    assert [metrics.auc, metrics.logloss] == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def one_pair(tmp_path_factory):
    """Data whose label depends on two fields together and on neither alone, and each row's true logit."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("one_pair")

    def rows(count):
        columns = {name: rng.integers(0, 12, count) for name in "abcd"} | {"price": rng.random(count)}
        logits = 2.0 * (-1) ** (columns["a"] + columns["b"] // 2)
        return columns | {"label": rng.logistic(size=count) < logits}, logits

    test, logits = rows(5000)
    pq.write_table(pa.table(test), folder / "test.parquet")
    return prepared_table(folder, rows(16_000)[0], test=folder / "test.parquet"), test["label"], logits


@pytest.mark.parametrize("model", ["lr", *INTERACTING])
def test_only_interaction_models_learn_a_pair(one_pair, tmp_path, model):
    data, labels, logits = one_pair
    train(data, model, tmp_path / "run")
    auc = roc_auc_score(labels, scores_of(tmp_path / "run", data.parent / "test.parquet"))
    assert auc == pytest.approx(evaluate(tmp_path / "run").auc, abs=1e-4)
    assert auc == pytest.approx(0.5 if model == "lr" else roc_auc_score(labels, logits), abs=0.03)


def test_trees_follow_from_training_rows_and_stay_with_the_run(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"label": rng.random(900) < 0.4, "kind": rng.integers(0, 5, 900), "price": rng.random(900)}
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        pq.write_table(
            pa.table({key: rng.permutation(cells) for key, cells in columns.items()}), tmp_path / f"{name}.pq"
        )
        data = prepared_table(tmp_path / name, columns, valid=tmp_path / f"{name}.pq")
        train(data, "gbdt-lr", tmp_path / name / "run", trees=5, epochs=1)
    trees = tmp_path / "b" / "run" / "trees.json"
    assert trees.read_text() == (tmp_path / "a" / "run" / "trees.json").read_text()
    assert train(data, "gbdt-lr", trees.parent, resume=True, epochs=2).steps == 16
    trees.write_text(trees.read_text().replace("threshold=", "threshold=1", 1))
    with pytest.raises(UserError, match="fail their checksum"):
        evaluate(trees.parent, split="valid")


def test_poly2_hashes_large_ids_exactly_and_refuses_endless_rows(monkeypatch):
    fields = [Field(name=name, kind="category", size=2**30, hashed=True) for name in "ab"]
    transform = pairs.HashedPairs(Schema(fields=fields, splits={}), 1_000_003, "sum")
    columns = {"a": np.int32([2**30 - 1] * 2), "b": np.int32([2**30 - 2, 0])}
    expected = [[((i + j) * (i + j + 1) // 2 + j) % 1_000_003] for i, j in [(2**30 - 1, 2**31 - 2), (2**30 - 1, 2**30)]]
    assert transform(columns)["__pairs__"].to_pylist() == expected
    monkeypatch.setattr(pairs, "MAX_BATCH_PAIRS", 1)
    with pytest.raises(UserError, match="leave out the longest lists"):
        transform(columns)


def test_trees_learn_from_ids_seen_some_dozens_of_times(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 60, 4000)
    data = prepared_table(tmp_path, {"label": rng.random(4000) < np.where(kinds % 2, 0.8, 0.2), "kind": kinds})
    assert train(data, "gbdt-lr", tmp_path / "run", trees=30).validation.auc > 0.75
    with pytest.raises(UserError, match="linear=true"):
        train(data, "ffm", tmp_path / "other")


def test_the_default_rate_follows_the_ids_in_a_row(tmp_path):
    tags = pa.array([list(range(1, 9)) * 5] * 10, pa.list_(pa.int32()))
    data = write_data(tmp_path, [10], fields=LISTS[:1], tags=tags)
    assert [make_job(data, model).recipe.train.table_learning_rate for model in ("lr", "poly2")] == [0.02, 0.0044]
