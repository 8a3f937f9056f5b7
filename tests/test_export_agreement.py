"""Every model, trained on two workers: its evaluation there, its run and its export give the same scores."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from behaviour import stored
from export_logs import prepare_behaviour, prepare_clicks, prepare_libffm
from rank_pool import make_job

import rec_dist
from rec_dist.core.ranks import Ranks
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.runs import Run
from rec_dist.models import MODELS
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph
from rec_dist.serving.evaluating import Trial
from rec_dist.serving.scoring import best_network

LOGS = {
    "buckets": prepare_clicks,
    "vectors": partial(prepare_clicks, dense="vector", dense_transform="log", hash_buckets=50),
    "raw": partial(prepare_clicks, dense="raw", dense_transform="none"),
    "libffm": prepare_libffm,
}
SMALL = {"dim": 4, "init_std": 0.3}  # vectors large enough for a wrong product to show
DEEP = SMALL | {"hidden": [8, 4]}
CLICK_MODELS = [
    ("lr", "raw", {"pooling": "mean"}),
    ("poly2", "vectors", {"pair_buckets": 1001, "max_history": 3}),
    ("gbdt-lr", "buckets", {"trees": 5, "keep_fields": True}),
    ("fm", "libffm", SMALL),
    ("ffm", "libffm", SMALL),
    ("ffm", "vectors", SMALL | {"linear": True, "pooling": "mean"}),
    ("deepfm", "buckets", DEEP | {"dropout": 0.3, "negative_rate": 0.5, "activation": "gelu", "precision": "bf16"}),
    ("nfm", "raw", DEEP | {"batch_norm": True, "bi_dropout": 0.1, "activation": "elu"}),
    ("dcn", "raw", DEEP | {"structure": "stacked", "activation": "softplus"}),
    ("dcnv2", "vectors", DEEP | {"cross": "mixture", "rank": 3, "linear": True, "activation": "silu"}),
    ("xdeepfm", "buckets", DEEP | {"cin": [3, 4, 3, 2], "init_std": 0.1, "fm_term": True, "activation": "leaky_relu"}),
    ("autoint", "raw", DEEP | {"head_dim": 4, "scale_scores": True, "rectify_projections": True, "layer_norm": True}),
    ("din", "raw", DEEP | {"attention": "unnormalised", "attention_activation": "dice", "pooling": "mean"}),
    ("dien", "vectors", DEEP | {"max_history": 7}),
]
SEQUENCE_MODELS = ["din", "dien"]
RETRIEVAL_MODELS = {
    "comirec-sa": {"diversity": 0.05},
    "comirec-dr": {"max_history": 5, "interests": 3},
    "kgat": {"bpr_mf_epochs": 1, "layers": [8, 4]},
    "bpr-mf": {},
}


def test_no_model_is_left_out():
    assert {model for model, _, _ in CLICK_MODELS} | set(RETRIEVAL_MODELS) == set(MODELS)


def trained_and_exported(pool, folder, model, **settings):
    """Also returns the metrics of the validation in training."""
    job = make_job(folder / "data", model, 2, **{"max_steps": 6, "batch_size": 64, "backend": "sharded"} | settings)
    result = pool.train(job, folder / "run")
    rec_dist.export(folder / "run", folder / "export")
    return rec_dist.load(folder / "run"), rec_dist.load(folder / "export"), result.validation


def validation_trial(folder):
    return Trial.of(Run.open(folder / "run"), "valid", None, (), 2, device="cpu")


def logloss(labels, scores):
    return -np.log(np.where(labels, scores, 1 - scores)).mean()


@pytest.mark.parametrize(("model", "log", "settings"), CLICK_MODELS, ids=[f"{m}-{log}" for m, log, _ in CLICK_MODELS])
def test_click_models(pool, tmp_path, model, log, settings):
    valid = LOGS[log](tmp_path)
    run, export, validation = trained_and_exported(pool, tmp_path, model, **settings)
    labels, evaluated = np.zeros((2, 300))
    for outcomes, numbers, _ in pool.run(2, validation_trial(tmp_path).score):
        labels[numbers], evaluated[numbers] = outcomes.labels, 1 / (1 + np.exp(-outcomes.logits))
    scores = export.predict(valid)
    assert scores.std() > 1e-3
    assert scores == pytest.approx(evaluated, abs=1e-5)
    assert scores == pytest.approx(run.predict(valid), abs=1e-5)
    assert logloss(labels, scores) == pytest.approx(validation["logloss"], abs=1e-5)
    if valid.suffix == ".parquet":  # alone, some rows have no list entry at all
        alone = [export.predict(row)[0] for row in pq.read_table(valid)[:40].to_pylist()]
        assert alone == pytest.approx(evaluated[:40], abs=1e-5)


@pytest.mark.parametrize("model", SEQUENCE_MODELS)
def test_models_of_sequences_with_categories(pool, tmp_path, model):
    data = prepare_behaviour(tmp_path, "din")
    run, export, validation = trained_and_exported(pool, tmp_path, model, max_history=9, **DEEP)
    trial = Trial.of(Run.open(tmp_path / "run"), "valid", None, (), 1, device="cpu")
    [samples] = best_network(trial.run, trial.job, Ranks()).held_out("valid")
    names = np.array([None, *load_vocabulary(data, run.schema.fields[0]).to_pylist(), "unseen"])
    histories = [list(names[ids]) for ids in samples["history"].to_pylist()]
    rows = pa.table({"item": list(names[samples["item"]]), "history": histories})
    scores = export.predict(rows)
    assert scores == pytest.approx(run.predict(rows), abs=1e-5)
    assert logloss(samples["label"], scores) == pytest.approx(validation["logloss"], abs=1e-5)
    evaluated = np.concatenate([part.outcomes.logits for part in pool.run(2, validation_trial(tmp_path).score)])
    assert np.sort(scores) == pytest.approx(np.sort(1 / (1 + np.exp(-evaluated))), abs=1e-5)
    for history in ([], histories[0][:1], ["never seen"], histories[0] * 40):
        row = {"item": names[1], "history": history}
        assert export.predict(row) == pytest.approx(run.predict(row), abs=1e-5)


@pytest.mark.parametrize("model", RETRIEVAL_MODELS)
def test_retrieval_models(pool, tmp_path, model):
    if of_graph := model in ("kgat", "bpr-mf"):
        (tmp_path / "raw").mkdir()
        write_synthetic_graph(tmp_path / "raw", scale=0.006)
        rec_dist.prepare("kgat", tmp_path / "raw", tmp_path / "data")
    else:
        prepare_behaviour(tmp_path, "comirec")
    settings = {"dim": 8, "init_std": 0.3, "cutoffs": [10]} | RETRIEVAL_MODELS[model]
    run, export, validation = trained_and_exported(pool, tmp_path, model, **settings)
    for name in ("item", "user"):
        written, expected = pq.read_table(tmp_path / f"export/vectors/{name}s.parquet"), run.embeddings(name)
        assert written["id"].to_pylist() == expected.ids
        assert np.array(written["vector"].to_pylist()) == pytest.approx(expected.matrix, abs=1e-5)
    for wishes in [{}, {"exclude_seen": True}, *([] if of_graph else [{"diversity": 0}, {"top": 10_000}])]:
        found, expected = (each.recommend(users=run.embeddings("user").ids[:40], **wishes) for each in (export, run))
        for ours, theirs in zip(found, expected, strict=True):
            assert sorted(ours.scores) == pytest.approx(sorted(theirs.scores), abs=1e-5)
            assert (ours.items[:10], set(ours.items)) == (theirs.items[:10], set(theirs.items))
    recalls = graph_recalls if of_graph else history_recalls
    assert np.mean(list(recalls(export, stored(tmp_path / "data")))) == pytest.approx(validation["recall@10"], abs=1e-5)


def history_recalls(export, users):
    """ComiRec's protocol: four fifths of a held-out user's items are to find the others."""
    for _, items, _ in users.values():
        if cut := len(items) * 4 // 5:
            [found] = export.recommend(history=items[:cut])
            yield len(set(found.items) & set(items[cut:])) / len(items[cut:])


def graph_recalls(export, users):
    """From the vectors alone, among the items of training and validation."""
    items, vectors = export.embeddings("item"), export.embeddings("user")
    known = {item for train, valid, _ in users.values() for item in train + valid}
    for user, (train, valid, _) in users.items():
        if targets := set(valid) - set(train):
            ranking = (items.ids[n] for n in np.argsort(-items.matrix @ vectors[user], kind="stable"))
            found = [item for item in ranking if item in known and item not in train][:10]
            yield len(targets.intersection(found)) / len(targets)
