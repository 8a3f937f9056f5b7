"""Runs that start from another run, or from pretrained vectors."""

import re
import shutil
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from days import CLICK_ROLES, COLUMNS, catalogue_day, click_day, interaction_day, triples_day
from rank_pool import make_job
from samples import initial_weights, stored_state, vocabulary
from sklearn.metrics import roc_auc_score

import rec_dist
from rec_dist import UserError, prepare, train
from rec_dist.core.progress import silent
from rec_dist.core.schema import Schema
from rec_dist.core.stopping import Stopped
from rec_dist.data.graphs import Graph
from rec_dist.engine import loop, tensor_files
from rec_dist.engine.plans import Beginning, planned_run
from rec_dist.engine.row_maps import DROPPED, RowMap
from rec_dist.engine.runs import Run
from rec_dist.preparation.synthetic_days import write_synthetic_days

ALL = {"ratios": "1,0,0"}
SMALL = {"dim": 11, "hidden": [5], "init_std": 0.3, "batch_size": 512}
STILL = {"max_steps": 1, "learning_rate": 1e-30, "table_learning_rate": 1e-30}  # so the weights are those of step 0
RULES = {
    "adagrad": {},
    "rowwise_adagrad": {"table_optimizer": "rowwise_adagrad"},
    "adam": {"table_optimizer": "adam"},
    "sgd": {"table_optimizer": "sgd"},
    "dense": {"table_optimizer": "dense", "table_l2": 0.1, "clip_norm": 1},
}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Data `0`, `1` and `2`, each extending the last, day 1 prepared `apart`, and a `run` on day 0."""
    folder = tmp_path_factory.mktemp("days")
    prepare("table", click_day(folder, 0), folder / "0", dense="raw", dense_transform="log", **CLICK_ROLES, **ALL)
    prepare("table", click_day(folder, 1), folder / "apart", dense="raw", dense_transform="log", **CLICK_ROLES, **ALL)
    for day in (1, 2):
        prepare("table", click_day(folder, day), folder / str(day), like=folder / str(day - 1), extend=True)
    train(folder / "0", "deepfm", folder / "run", epochs=3, **SMALL)
    return folder


def train_on(pool, workers, data, model, out, beginning, **settings):
    with planned_run(data, model, out, settings, workers, beginning).opened(silent) as job:
        return pool.run(workers, partial(loop.train, job, out))[0]


def by_raw_id(run, name, table):
    return dict(zip(["__missing__", *vocabulary(run, name), "__unseen__"], table.tolist(), strict=True))


def test_a_row_map_moves_each_row_whatever_the_windows():
    rng = np.random.default_rng(0)
    for targets in (np.r_[0:20, 39], np.where(rng.random(21) < 0.2, DROPPED, rng.permutation(40)[:21])):
        rows = RowMap.of(targets)
        for source, count, target, room in rng.integers(0, 25, (200, 4)):
            window = enumerate(targets[source : source + count])
            expected = [(row, to - target) for row, to in window if target <= to < target + room]
            assert list(zip(*rows.overlap(source, count, target, room), strict=True)) == expected
            assert rows.reaches(target, room) == sum(target <= to < target + room for to in targets)


@pytest.mark.parametrize(
    ("data", "workers", "settings"),
    [
        ("1", 1, {}),
        ("2", 2, {"sharding": "table_wise"}),
        ("1", 3, {"sharding": "column_wise"}),
        ("apart", 3, {"sharding": "row_wise"}),
    ],
)
def test_old_ids_keep_their_rows_and_states_and_new_ids_start_as_usual(days, tmp_path, pool, data, workers, settings):
    run = tmp_path / "run"
    train_on(pool, workers, days / data, "deepfm", run, Beginning(init=days / "run"), **STILL, **settings)
    before, now = stored_state(days / "run"), stored_state(run)
    drawn = initial_weights(make_job(days / data, "deepfm", **SMALL))
    for name in ("site", "shop", "item"):
        old = by_raw_id(days / "run", name, before[f"table/{name}"])
        expected = by_raw_id(run, name, drawn[f"table/{name}"])
        assert name == "site" or expected.keys() - old.keys()
        expected |= {raw: row for raw, row in old.items() if raw in expected}
        torch.testing.assert_close(now[f"table/{name}"], torch.tensor([*expected.values()]), rtol=0, atol=1e-25)
    old, new = (by_raw_id(f, "item", s["accumulators/item"]) for f, s in ((days / "run", before), (run, now)))
    assert data == "apart" or all(old[f"i{n}"] == new[f"i{n}"] for n in range(10))  # which no longer occur
    assert all(np.less_equal(old[raw], new[raw]).all() for raw in old.keys() & new.keys())
    for name in (name for name in before if name.startswith("model.")):
        torch.testing.assert_close(now[name], before[name], rtol=0, atol=1e-25)


@pytest.mark.parametrize("rule", RULES)
def test_going_on_with_the_same_rows_under_other_ids_is_one_longer_run(days, tmp_path, rule, monkeypatch):
    """The step takes all rows, so their order is of no account. `moved` has them after two days' new ids."""
    monkeypatch.setattr(tensor_files, "_FILE_BYTES", 500)
    prepare("table", days / "clicks0.parquet", tmp_path / "moved", like=days / "2")
    settings = (
        SMALL | RULES[rule] | {"learning_rate": 0.05} | ({"table_l2": 0, "clip_norm": None} if rule == "dense" else {})
    )
    train(days / "0", "deepfm", tmp_path / "whole", epochs=4, **settings)
    train(days / "0", "deepfm", tmp_path / "first", epochs=2, **settings)
    train(tmp_path / "moved", "deepfm", tmp_path / "second", init=tmp_path / "first", epochs=1)
    train(tmp_path / "moved", "deepfm", tmp_path / "third", init=tmp_path / "second")
    whole, third = (rec_dist.load(tmp_path / run).predict(days / "clicks0.parquet") for run in ("whole", "third"))
    np.testing.assert_allclose(third, whole, atol=1e-5)


def test_another_batch_size_rescales_the_states_and_another_optimizer_starts_anew(days, tmp_path):
    train(days / "1", "deepfm", tmp_path / "halved", init=days / "run", batch_size=256, max_steps=1)
    row = 1 + vocabulary(days / "0", "item").index("i0")  # absent on day 1
    before, now = (stored_state(run)["accumulators/item"][row] for run in (days / "run", tmp_path / "halved"))
    assert torch.equal(now, 4 * before)
    messages = []
    train(days / "1", "deepfm", tmp_path / "adam", init=days / "run", table_optimizer="adam", report=messages.append)
    state = stored_state(tmp_path / "adam")
    assert not state["accumulators/item"][row].any()
    assert torch.equal(state["table/item"][row], stored_state(days / "run")["table/item"][row])
    assert "table_optimizer has changed" in str(messages)
    assert Run.open(tmp_path / "adam").file.recipe.train.table_learning_rate < 0.01


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("poly2", {"pair_buckets": 1009}),
        ("gbdt-lr", {"trees": 5, "keep_fields": True}),
        ("din", {"dim": 4, "activation": "relu"}),
    ],
)
def test_pairs_trees_and_histories_score_old_rows_as_before(days, tmp_path, model, settings):
    train(days / "0", model, tmp_path / "0", epochs=2, **settings)
    for day in (1, 2):
        train(days / str(day), model, tmp_path / str(day), init=tmp_path / str(day - 1), **STILL)
    rows = days / "clicks0.parquet"
    before, now = (rec_dist.load(tmp_path / day).predict(rows) for day in "02")
    assert before.std() > 1e-3
    np.testing.assert_allclose(now, before, atol=1e-7)
    with (
        pytest.raises(UserError, match="do not descend from the run")
        if model in ("poly2", "gbdt-lr")
        else nullcontext()
    ):
        train(days / "apart", model, tmp_path / "apart", init=tmp_path / "0")


@pytest.mark.parametrize(("model", "name"), [("din", "category"), ("comirec-sa", "item")])
def test_sequence_models_keep_old_vectors_and_learn_new_ones(tmp_path, model, name):
    first = COLUMNS | ALL | {"protocol": model.split("-")[0], "min_count": 1}
    for day, settings in enumerate([first, {"like": tmp_path / "0", "extend": True}]):
        prepare(
            "interactions",
            interaction_day(tmp_path, day),
            tmp_path / str(day),
            items=catalogue_day(tmp_path, day),
            **settings,
        )
    train(tmp_path / "0", model, tmp_path / "old", dim=4, epochs=1)
    train(tmp_path / "1", model, tmp_path / "still", init=tmp_path / "old", **STILL)
    train(tmp_path / "1", model, tmp_path / "new", init=tmp_path / "old")
    old, still, new = (rec_dist.load(tmp_path / run).embeddings(name) for run in ("old", "still", "new"))
    assert still.ids[: len(old)] == old.ids != still.ids
    assert np.array_equal(still.matrix[: len(old)], old.matrix)
    assert (still.matrix[len(old) :] != new.matrix[len(old) :]).any(1).all()


def node_vectors(run):
    """By kind and raw id."""
    graph, table = Graph.load(run, Schema.load(run)), stored_state(run)["table/node"]
    nodes = {"user": graph.user_nodes, "item": graph.item_nodes, "entity": np.arange(graph.nodes)}
    return {(kind, raw): table[nodes[kind][n]] for kind in nodes for n, raw in enumerate(vocabulary(run, kind), 1)}


@pytest.mark.parametrize(("workers", "settings"), [(1, {"fanout": 2}), (2, {})])
def test_kgat_keeps_its_nodes_and_relations(tmp_path, pool, workers, settings):
    for day, given in enumerate([COLUMNS | ALL, {"like": tmp_path / "0", "extend": True}]):
        prepare(
            "kgat", interaction_day(tmp_path, day), tmp_path / str(day), triples=triples_day(tmp_path, day), **given
        )
    old, new = tmp_path / "old", tmp_path / "new"
    train(tmp_path / "0", "kgat", old, dim=8, layers=[4], relation_dim=3, epochs=2, bpr_mf_epochs=1, **settings)
    train_on(pool, workers, tmp_path / "1", "kgat", new, Beginning(init=old), **STILL | {"max_steps": 4})
    before, now = node_vectors(old), node_vectors(new)
    assert before.keys() < now.keys()
    assert all(torch.equal(now[key], vector) for key, vector in before.items())
    assert vocabulary(new, "relation") == ["day0", "genre", "day1"]
    before, now = (stored_state(run)["model.transr.projections"] for run in (old, new))
    assert torch.equal(now[[0, 1, 3, 4, 5, 7]], before)  # the relations, the interactions, and both reversed
    assert Run.open(new).state.inherited_steps == Run.open(old).state.step


@pytest.mark.parametrize(("chosen", "expected"), [({}, 0.0005), ({"learning_rate": 0.003}, 0.003)])
def test_a_default_rate_follows_a_new_batch_size(days, tmp_path, chosen, expected):
    train(days / "0", "deepfm", tmp_path / "old", batch_size=4096, max_steps=1, **chosen)
    train(days / "1", "deepfm", tmp_path / "new", init=tmp_path / "old", batch_size=128, max_steps=1)
    assert Run.open(tmp_path / "new").file.recipe.train.learning_rate == expected


def test_a_baseline_that_the_parent_lacks_learns_beside_frozen_nodes(tmp_path):
    data, old, new = tmp_path / "data", tmp_path / "old", tmp_path / "new"
    prepare("kgat", interaction_day(tmp_path, 0), data, triples=triples_day(tmp_path, 0), **COLUMNS)
    train(data, "kgat", old, dim=8, layers=[4], epochs=1, bpr_mf_epochs=0)
    beside = train(data, "kgat", new, init=old, freeze=["node"], bpr_mf_epochs=20).validation.bpr_mf
    alone = train(data, "bpr-mf", tmp_path / "alone", dim=8, epochs=20).validation
    assert torch.equal(stored_state(new)["table/node"], stored_state(old)["table/node"])
    assert beside.values == alone.values


def test_a_started_run_resumes_with_its_parent_at_first_and_without_it_later(days, tmp_path, monkeypatch):
    parent, run = tmp_path / "parent", tmp_path / "run"
    train(days / "0", "fm", parent, table_optimizer="adam", dim=3)
    start = partial(train, days / "1", "fm", vectors={"item": {"i35": [1, 2, 3]}})
    start(tmp_path / "whole", init=parent, epochs=3)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_stint", lambda *_: (_ for _ in ()).throw(Stopped("early")))
        with pytest.raises(Stopped):
            start(run, init=parent, epochs=2)
    moved = parent.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"is not at .*parent; name it with --init"):
        start(run, resume=True)
    with pytest.raises(UserError, match="started from another checkpoint"):
        start(run, resume=True, init=tmp_path / "whole")
    start(run, resume=True, init=moved)
    shutil.rmtree(moved)
    start(run, resume=True, init=parent, epochs=3)
    torch.testing.assert_close(stored_state(run), stored_state(tmp_path / "whole"), rtol=0, atol=0)


def test_what_an_ancestor_has_learnt_from_is_noticed(days, tmp_path):
    train(days / "1", "deepfm", tmp_path / "1", init=days / "run")
    prepare("table", days / "clicks0.parquet", tmp_path / "again", like=days / "1", ratios="8,1,1")
    messages = []
    train(tmp_path / "again", "deepfm", tmp_path / "2", init=tmp_path / "1", epochs=1, report=messages.append)
    assert "has learnt from the period of the test rows" in str(messages)
    runs = [tmp_path / "1", days / "run"]
    assert (
        sum(
            "300 of 300 rows are from the period" in text
            for text in rec_dist.compare(runs, data=days / "clicks0.parquet").warnings
        )
        == 2
    )


@pytest.mark.parametrize("model", ["din", "comirec-sa"])
def test_held_out_interactions_that_the_parent_has_learnt_are_counted(tmp_path, model):
    """Ten of day 0's users stay away on day 1, and so have the same last items."""
    settings = COLUMNS | {"protocol": model.split("-")[0], "min_count": 1}
    raw = [interaction_day(tmp_path, day) for day in range(2)]
    prepare("interactions", raw, tmp_path / "both", split="last", **settings)
    for name, split, expected in (("all", ALL, ["20"]), ("last", {"split": "last"}, [])):
        data, run, messages = tmp_path / name, tmp_path / f"run-{name}", []
        prepare("interactions", raw[0], data, **settings, **split)
        train(data, model, run, dim=4, max_steps=1)
        train(tmp_path / "both", model, tmp_path / f"next-{name}", init=run, max_steps=1, report=messages.append)
        assert re.findall(r"learnt from (\d+) of the held-out interactions", str(messages)) == expected


def test_without_validation_rows_a_click_log_is_passed_once(days, tmp_path):
    prepare("table", days / "clicks0.parquet", tmp_path / "split", like=days / "0", ratios="8,1,1")
    train(tmp_path / "split", "lr", tmp_path / "first", batch_size=100, patience=2)
    assert train(days / "1", "lr", tmp_path / "second", init=tmp_path / "first").steps == 3
    assert train(days / "1", "lr", tmp_path / "third", init=tmp_path / "first", epochs=2).steps == 6
    assert train(days / "1", "lr", tmp_path / "long", init=tmp_path / "first", max_steps=7).steps == 7
    assert train(days / "2", "lr", tmp_path / "after", init=tmp_path / "long").steps == 3


@pytest.mark.parametrize(
    ("model", "settings", "prepared", "message"),
    [
        ("fm", {}, None, "is a run of deepfm, and cannot start fm"),
        ("deepfm", {"dim": 4}, None, "dim=4 cannot change with --init"),
        ("deepfm", {}, {"dense": "bucket"}, "field price has kind=bucket, not raw. Prepare it with --like"),
        ("deepfm", {}, {"ignore": "shop"}, "lacks the field shop"),
        ("deepfm", {"freeze": "items"}, None, "did you mean 'item'"),
        ("deepfm", {"freeze": "item", "table_precision": "fp16"}, None, "fp16 would round"),
        ("deepfm", {"freeze": "item", "init": None}, None, "add --vectors or --init"),
        ("lr", {"vectors": {"item": {"i10": [1]}}, "init": None}, None, "has no vectors"),
        ("deepfm", {"vectors": {"item": {"i10": [1, 2]}}}, None, "row 1, column vector: expected an array of 11"),
        ("deepfm", {"vectors": {"item": {"i10": [[1], [1, 2]]}}}, None, "the vectors of item"),
        ("deepfm", {"vectors": {"item": {"x": [1] * 11}}}, None, "none is for an id of"),
        ("deepfm", {"vectors": {"item": {"i10": [np.nan] * 11}}}, None, "a number of the vector is missing"),
        ("deepfm", {"vectors": {"item": [{"id": "i10", "v": [1] * 11}] * 2}}, None, "row 2.*has a vector already"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_with_the_cause(days, tmp_path, model, settings, prepared, message):
    data = tmp_path / "data" if prepared else days / "1"
    if prepared:
        prepare(
            "table",
            days / "clicks1.parquet",
            data,
            **CLICK_ROLES,
            **{"dense": "raw", "dense_transform": "log"} | prepared,
        )
    with pytest.raises(UserError, match=message):
        train(data, model, tmp_path / "run", **{"init": days / "run"} | settings)
    assert not (tmp_path / "run").exists()


def test_other_quantiles_are_refused_and_a_run_cannot_replace_its_parent(days, tmp_path):
    for day in "01":
        prepare("table", days / f"clicks{day}.parquet", tmp_path / day, **CLICK_ROLES)
    train(tmp_path / "0", "lr", tmp_path / "run", max_steps=1)
    with pytest.raises(UserError, match="field price has other quantiles"):
        train(tmp_path / "1", "lr", tmp_path / "next", init=tmp_path / "run")
    with pytest.raises(UserError, match="must be folders apart"):
        train(tmp_path / "0", "lr", tmp_path / "run", init=tmp_path / "run", overwrite=True)


def pretrained(names):
    return dict(zip(names, np.random.default_rng(0).standard_normal((len(names), 11), np.float32), strict=True))


FROZEN_PLACEMENTS = [
    *((rule, 1, {}) for rule in RULES),
    ("dense", 2, {}),
    ("adagrad", 3, {"sharding": "column_wise", "table_accumulator": 0}),
    ("rowwise_adagrad", 2, {"sharding": "row_wise"}),
    ("sgd", 2, {"sharding": "data_parallel"}),
]


@pytest.mark.parametrize(("rule", "workers", "settings"), FROZEN_PLACEMENTS)
def test_frozen_vectors_come_back_bit_for_bit(days, tmp_path, pool, rule, workers, settings):
    """Also where the table brings momentum from a run in which it learnt."""
    train(days / "0", "deepfm", tmp_path / "parent", epochs=2, l2=0.1, **SMALL, **RULES[rule])
    vectors = {"item": pretrained([f"i{n}" for n in range(5, 99)]), "shop": pretrained(["p4", "p10"])}
    beginning = Beginning(init=tmp_path / "parent", vectors=vectors)
    train_on(pool, workers, days / "1", "deepfm", tmp_path / "run", beginning, freeze="seen,shop", **settings)
    parent, run = (rec_dist.load(tmp_path / name) for name in ("parent", "run"))
    for name, given in vectors.items():
        expected, found = dict(parent.embeddings(name)) | given, run.embeddings(name)
        assert all(found[raw].tobytes() == expected[raw].tobytes() for raw in found.keys() & expected.keys())
    assert (run.embeddings("site").matrix != parent.embeddings("site").matrix).all()
    assert stored_state(tmp_path / "run")["table/item"][-2, -1]  # a new id's first-order weight has learnt


def test_vectors_come_from_files_and_from_a_loaded_model(days, tmp_path, cli):
    given = rec_dist.load(days / "run").embeddings("item")
    pq.write_table(given.to_arrow(), tmp_path / "arrays.parquet")
    columns = {f"d{n}": column for n, column in enumerate(given.matrix.T)}
    pyarrow.csv.write_csv(pa.table(columns | {"item": given.ids}), tmp_path / "columns.csv")
    train(days / "apart", "fm", tmp_path / "loaded", vectors={"item": given}, freeze=["item"], dim=11)
    for name in ("arrays.parquet", "columns.csv"):
        words = "--vectors", f"item={tmp_path / name}", "--freeze", "item", "--set", "dim=11"
        status, _, progress = cli("train", days / "apart", "--model", "fm", "--out", tmp_path / name[:3], *words)
        assert status == 0
        assert "20 of its 30 ids have one (66.7%); 10 are for ids that the data lacks" in " ".join(progress.split())
    for run in ("loaded", "arr", "col"):
        found = rec_dist.load(tmp_path / run).embeddings("item", [f"i{n}" for n in range(10, 30)])
        assert all(np.array_equal(vector, given[raw]) for raw, vector in found.items())


def test_vectors_start_only_the_new_ids_of_a_table_that_learns(days, tmp_path):
    given = pretrained(["i15", "i35"])
    tensors = {raw: torch.tensor(vector, requires_grad=True) for raw, vector in given.items()}
    train(days / "1", "deepfm", tmp_path / "run", init=days / "run", vectors={"item": tensors}, **STILL)
    before, now = (rec_dist.load(run).embeddings("item") for run in (days / "run", tmp_path / "run"))
    assert np.array_equal(now["i15"], before["i15"])
    assert np.array_equal(now["i35"], given["i35"])


def test_new_ids_of_a_frozen_table_that_get_no_vectors_are_reported(days, tmp_path):
    messages = []
    train(days / "1", "deepfm", tmp_path / "run", init=days / "run", freeze="item,site", report=messages.append)
    assert re.findall(r"(\w+) is frozen, so its (\d+) new ids", str(messages)) == [("item", "10")]


def test_seven_warm_days_are_as_good_as_retraining_on_all(tmp_path):
    """Larger days take no more steps, as the batch grows with them."""
    *days, eighth = write_synthetic_days(tmp_path, 8, 200_000)
    data = run = None
    for day in days:
        like, init, data, run = data, run, tmp_path / day.stem, tmp_path / f"run-{day.stem}"
        prepare("table", day, data, **({"like": like, "extend": True} if like else {"ignore": "time"}))
        train(data, "fm", run, init=init)
        rec_dist.export(run, tmp_path / "export", overwrite=True)
    prepare("table", days, tmp_path / "all", ignore="time")
    train(tmp_path / "all", "fm", tmp_path / "retrained")
    labels = pq.read_table(eighth)["label"]
    first, warm, retrained = (
        roc_auc_score(labels, rec_dist.load(tmp_path / name).predict(eighth))
        for name in ("run-day_1", "export", "retrained")
    )
    assert warm >= retrained - 0.005
    assert warm > first + 0.03
