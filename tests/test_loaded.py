"""`load`, on runs and exports that have moved, and whose data is gone."""

import csv
import gc
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from manual import blocks
from sklearn.metrics import log_loss

import rec_dist
from rec_dist import UserError

RNG = np.random.default_rng(0)
LOG = pd.DataFrame({"user": RNG.integers(40, size=900), "item": RNG.integers(100, 150, size=900), "time": range(900)})
CLICKS = LOG.assign(label=(LOG["user"] + LOG["item"]) % 3 == 0, tags=[["a", "b", "c"][: n % 4] for n in range(900)])
ITEMS = pd.DataFrame({"item": range(100, 150), "category": list("abcde") * 10})
TRIPLES = pd.DataFrame({"head": ITEMS["item"], "relation": "is", "tail": ITEMS["category"]})
DATA = {
    "fm": ("table", CLICKS[:800], {"test": CLICKS[800:], "numeric": "time"}),
    "din": ("interactions", LOG, {"protocol": "din", "items": ITEMS}),
    "comirec-sa": ("interactions", LOG, {"protocol": "comirec", "items": ITEMS}),
    "kgat": ("kgat", LOG, {"triples": TRIPLES}),
}
both = pytest.mark.parametrize("kind", ["run", "export"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("loaded") / "made"
    for model, (kind, rows, settings) in DATA.items():
        rec_dist.prepare(kind, rows, made / "data", overwrite=True, **settings)
        own = {"bpr_mf_epochs": 1, "epochs": 1} if model == "kgat" else {"max_steps": 4}
        rec_dist.train(made / "data", model, made / "run" / model, dim=8, **own)
        if model == "fm":
            (made / "logloss").write_text(str(rec_dist.evaluate(made / "run" / model).logloss))
        shutil.rmtree(made / "data")
        rec_dist.export(made / "run" / model, made / "export" / model)
    return made.rename(made.with_name("moved"))


@both
def test_scores_are_those_of_the_prepared_rows(folder, kind):
    scores = rec_dist.load(folder / kind / "fm").predict(CLICKS[800:].drop(columns="label"))
    assert log_loss(CLICKS["label"][800:], scores) == pytest.approx(float((folder / "logloss").read_text()), abs=1e-6)


@both
def test_unseen_ids_are_counted_and_missing_ones_are_not(cli, folder, kind, tmp_path):
    rows = [
        {"note": " 007", "tags": ["a", "new", "newer"], "item": "new", "user": 3, "time": 1e9},
        {"note": "b,c", "tags": [], "item": None, "user": "", "time": None},
        {"note": "", "tags": ["b"], "item": 99, "user": 3, "time": 5},
    ]
    model, expected = rec_dist.load(folder / kind / "fm"), {"item": 2, "tags": 2}
    assert model.score(rows).unseen == model.score(pd.DataFrame(rows)).unseen == expected
    (raw := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert model.score(raw).unseen == expected
    words = "predict", model.folder, raw, "--out", tmp_path / "out.csv", "--keep", "note", "--overwrite"
    assert json.loads(cli(*words, "--json")[1]) == {"rows": 3, "unseen": expected}
    assert "4 ids were unseen or rare in training: item 2, tags 2" in cli(*words)[1]
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["note"] for row in written] == [row["note"] for row in rows]
    assert [float(row["score"]) for row in written] == pytest.approx(model.predict(rows), abs=1e-6)
    assert "no column nte" in cli(*words, "--keep", "nte")[2]
    din = rec_dist.load(folder / kind / "din")
    assert din.score({"item": 101, "history": "100|1|2"}).unseen == {"history": 2}
    assert din.predict({"item": 101, "history": "100|102"}) == din.predict({"item": "101", "history": [100, 102]})


def test_a_run_and_its_export_have_the_same_vectors(folder):
    names = {"fm": ["user", "tags"], "din": ["item", "history", "category"], "comirec-sa": ["item", "user"]}
    for model, tables in (names | {"kgat": ["item", "user"]}).items():
        run, export = (rec_dist.load(folder / kind / model) for kind in ("run", "export"))
        for name in tables:
            ours, theirs = run.embeddings(name), export.embeddings(name)
            assert ours.ids == theirs.ids
            assert ours.matrix.any()
            np.testing.assert_allclose(ours.matrix, theirs.matrix, atol=1e-5)


@both
def test_vectors_by_raw_id_explain_the_scores(folder, kind):
    fm = rec_dist.load(folder / kind / "fm")
    users, items = fm.embeddings("user"), fm.embeddings("item", pd.Series([107.0, 103.0]))
    assert (sorted(map(int, users)), items.ids) == (list(range(40)), ["107", "103"])
    assert (5 in users, 40 in users, [5] in users) == (True, False, False)
    assert items.to_arrow().to_pylist()[1] == {"id": "103", "vector": fm.embeddings("item")[103].tolist()}
    # Of an FM's terms, only the product of user and item is left in this difference of differences.
    scores = fm.predict([{"user": u, "item": i, "tags": [], "time": 0} for u in (5, 6) for i in (107, 103)])
    product = (users[5] - users["6"]) @ (items[107] - items[103])
    assert np.log(scores / (1 - scores)) @ [1, -1, -1, 1] == pytest.approx(product, abs=1e-6)
    assert abs(product) > 1e-5
    for name in ("comirec-sa", "kgat"):
        model = rec_dist.load(folder / kind / name)
        items, [found] = model.embeddings("item"), model.recommend(user=7, top=5, exclude_seen=True)
        scores = (items.matrix @ np.atleast_2d(model.embeddings("user", [7])[7]).T).max(1)
        best = pd.Series(scores, items.ids).drop(LOG["item"][LOG["user"] == 7].astype(str)).nlargest(5)
        assert (found.items, found.scores) == (list(best.index), pytest.approx(list(best), abs=1e-5))


@both
def test_recommend_takes_histories_and_users_in_any_container(cli, folder, kind):
    model, own = rec_dist.load(folder / kind / "comirec-sa"), LOG["item"][LOG["user"] == 7]
    [expected] = model.recommend(user=7)
    first, lost, last = model.recommend(histories=[own, ["new"], [1, *own.astype(float)]])
    assert (first.items, last.items, last.unknown) == (expected.items, expected.items, ["1"])
    assert (lost.items, lost.unknown) == ([], ["new"])
    nobody, found = model.recommend(users=np.array([99, 7]))
    assert (found.items, nobody.items, nobody.unknown) == (expected.items, [], ["99"])
    assert json.loads(cli("recommend", model.folder, "--user", 7, "--json")[1])["items"] == expected.items


@both
def test_what_a_model_cannot_do_is_refused(folder, kind, tmp_path):
    fm, comirec, kgat = (rec_dist.load(folder / kind / name) for name in ("fm", "comirec-sa", "kgat"))
    for call, message in [
        (lambda: rec_dist.load(tmp_path), "is not a run or an export"),
        (lambda: fm.recommend(user=1), "use `rec-dist predict`"),
        (lambda: fm.embeddings("usr"), "usr"),
        (lambda: fm.embeddings("time"), "time"),
        (lambda: fm.embeddings("user", [1, "x"]), "lacks 1 of these ids of user: x"),
        (lambda: fm.embeddings("user", "12"), "expected a list"),
        (lambda: comirec.embeddings("category"), "no vectors for category"),
        (lambda: comirec.predict({"item": 1}), "use `rec-dist recommend`"),
        (lambda: comirec.recommend(history=[]), "knows none"),
        (lambda: comirec.recommend(history=[[100]]), "the history, id 1"),
        (lambda: comirec.recommend(user=1, top=2.5), "whole number"),
        (lambda: comirec.recommend(user=1, diversity=float("nan")), "a number from 0"),
        (lambda: kgat.recommend(user=1, diversity=0.1), "no effect"),
        (lambda: kgat.recommend(user="nobody"), "no training interaction"),
        (lambda: rec_dist.recommend(folder / "export/kgat", user=1, explain=True), "an export of kgat"),
        (lambda: rec_dist.predict(folder / "export/fm", "in.csv", tmp_path / "out.csv", workers=2), "need a run"),
        (lambda: rec_dist.predict(fm.folder, CLICKS, tmp_path / "out.csv"), "rows in memory"),
        (lambda: rec_dist.predict(tmp_path, "in.csv", tmp_path / "out.csv"), "is not a run or an export"),
        (lambda: rec_dist.export(fm, tmp_path / "out"), "expected a path, found LoadedModel"),
        (lambda: rec_dist.train(CLICKS, "fm", tmp_path / "out"), "expected a path, found DataFrame"),
        (lambda: rec_dist.evaluate(folder / "run/fm", data=CLICKS), "expected a path, found DataFrame"),
        (lambda: rec_dist.prepare(CLICKS, "table", tmp_path / "out"), "the format comes first"),
        (lambda: fm.predict(CLICKS.to_dict("list")), "a dict is one row"),
        (lambda: comirec.recommend(users="12"), "12: no such file of users"),
        (lambda: comirec.recommend(users=LOG), "expected a list of ids, found DataFrame"),
        (lambda: comirec.recommend(users=np.array(3)), "expected a list of ids"),
        (lambda: comirec.recommend(histories=100), "expected a list of lists of ids, found int"),
        (lambda: comirec.recommend(user=""), r"these users: \(missing\)"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_hashed_ids_have_vectors_but_no_list(tmp_path):
    rec_dist.prepare("table", CLICKS, tmp_path / "data", hash_buckets=3)
    rec_dist.train(tmp_path / "data", "fm", tmp_path / "fm", max_steps=1)
    model = rec_dist.load(tmp_path / "fm")
    assert len(np.unique(model.embeddings("user", range(1000)).matrix, axis=0)) == 3
    with pytest.raises(UserError, match="pass `ids`"):
        model.embeddings("user")


@both
def test_threads_get_what_one_caller_does(folder, kind):
    def answers(models, user):
        own = LOG[LOG["user"] == user]
        rows = [{"item": 100 + user, "history": list(own["item"])}] * (1 + user % 3)
        found = [models[name].recommend(user=user, top=3)[0].items for name in ("comirec-sa", "kgat")]
        return [*models["fm"].predict(CLICKS.loc[own.index]), *models["din"].predict(rows)], found

    alone = {name: rec_dist.load(folder / kind / name) for name in DATA}
    shared = pickle.loads(pickle.dumps(alone))  # with nothing worked out yet
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, [shared] * 40, range(40))) == [answers(alone, user) for user in range(40)]


def test_an_export_loads_without_torch_and_ray(folder):
    script = """if True:
        import sys, rec_dist
        assert not {"numpy", "pyarrow", "pydantic"} & sys.modules.keys()
        print(rec_dist.load("fm").predict({"user": 1, "item": 101, "time": 3, "tags": ["a"]}))
        print(rec_dist.load("din").predict({"item": 101, "history": [100]}))
        for name in ("comirec-sa", "kgat"):
            print(rec_dist.recommend(name, user=1), rec_dist.load(name).embeddings("user"))
        assert not {"torch", "ray", "torchrec", "fbgemm_gpu", "polars"} & sys.modules.keys()
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=folder / "export", capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", 4)


def test_a_row_of_a_sparse_format_has_lists_of_ids_and_values(tmp_path):
    (raw := tmp_path / "rows.txt").write_text("1 1:0.5 2:1\n0 2:2\n" * 20)
    rec_dist.prepare("libsvm", raw, tmp_path / "data")
    rec_dist.train(tmp_path / "data", "fm", tmp_path / "run", max_steps=2)
    model = rec_dist.load(tmp_path / "run")
    ids, values = model.columns
    assert model.predict({ids: [1, 2], values: [0.5, 1]}) == pytest.approx(model.predict(raw)[:1], abs=1e-6)
    for wrong in ([0.5], 1, None):
        with pytest.raises(UserError, match="a number for each id"):
            model.predict({ids: [1, 2], values: wrong})


def test_prepare_leaves_the_collector_as_it_was(tmp_path):
    before, during = gc.get_threshold(), []
    rec_dist.prepare("table", CLICKS, tmp_path, report=lambda _: during.append(gc.get_threshold()[2]))
    assert (gc.get_threshold(), set(during)) == (before, {1000})


def test_the_manuals_python_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = {"user": "u" + LOG["user"].astype(str), "item": "item" + (LOG["item"] - 100).astype(str)}
    names = {"frame": LOG[["user", "item"]].assign(click=CLICKS["label"], price=RNG.random(900))}
    names |= {"views": LOG.assign(**named), "catalogue": ITEMS.assign(item=[f"item{n}" for n in range(50)])}
    for _, block in blocks("docs/python.md"):
        exec(block, names)
    assert names["frame"]["score"].between(0, 1).all()
    assert (len(names["found"].items), len(names["vectors"])) == (5, 50)


@both
def test_every_kept_column_is_written_and_a_change_to_one_is_told(cli, folder, kind, tmp_path):
    rows = CLICKS[:3].assign(video=["-abc", "-5", "@x"], note=None)
    rows.to_parquet(tmp_path / "in.parquet")
    words = "predict", folder / kind / "fm", tmp_path / "in.parquet", "--keep", "video, note,", "--keep", "user"
    warnings = cli(*words, "--out", tmp_path / "out.csv")[2]
    assert "--keep video: an apostrophe stands before 2 of its values" in warnings
    assert warnings.count("warning") == 1
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["video", "note", "user", "score"]
    assert "warning" not in cli(*words, "--out", tmp_path / "out.parquet")[2]
    assert list(pd.read_parquet(tmp_path / "out.parquet")["video"]) == list(rows["video"])


def test_an_unseen_weekday_is_told_as_such(tmp_path):
    rec_dist.prepare("table", CLICKS[["label"]].assign(when="2024-05-31 10:00"), tmp_path / "data", dates="when")
    rec_dist.train(tmp_path / "data", "lr", tmp_path / "run", max_steps=1)
    assert rec_dist.load(tmp_path / "run").score({"when": "2024-06-01 10:30"}).unseen == {"when_weekday": 1}


def test_a_loaded_export_outlives_its_folder(folder, tmp_path):
    calls = [
        ("fm", lambda model: model.predict(CLICKS).tolist()),
        ("din", lambda model: model.predict({"item": 101, "history": [100, 102]}).tolist()),
        ("din", lambda model: model.embeddings("category").to_arrow()),
        ("comirec-sa", lambda model: model.recommend(user=1, diversity=0.1)),
        ("kgat", lambda model: model.recommend(user=1)),
    ]
    for name, call in calls:
        model = rec_dist.load(shutil.copytree(folder / "export" / name, tmp_path / name))
        shutil.rmtree(tmp_path / name)
        assert call(model) == call(rec_dist.load(folder / "export" / name))
