"""Each model equals its formula, and workers change the speed, not the result."""

from functools import cache

import formulas
import lightgbm
import numpy as np
import pyarrow as pa
import pytest
import torch
from rank_pool import PLACEMENTS, make_job
from samples import LISTS, VALUED, initial_weights, read_split, stored_state, write_data

import rec_dist
from rec_dist.core.progress import silent
from rec_dist.core.schema import WEIGHT, Field
from rec_dist.models import MODELS
from rec_dist.preparation.synthetic import write_synthetic_criteo

VECTORS = {"dim": 11, "init_std": 0.3}  # with its weight a row is 12 wide, which three ranks can split
DEEP = VECTORS | {"hidden": [9, 5]}
SHAPES = {
    "lr": {},
    "poly2": {"pair_buckets": 1009},
    "fm": VECTORS,
    "ffm": {"dim": 2},
    "deepfm": DEEP,
    "nfm": DEEP,
    "dcn": DEEP,
    "dcnv2": DEEP,
    "xdeepfm": DEEP | {"cin": [4, 3, 2]},
    "autoint": VECTORS | {"head_dim": 3},
    "gbdt-lr": {"trees": 5, "leaves": 3},
}
VARIANTS = [
    ("lr", {"l2": 0.3}),
    ("poly2", {"pair_buckets": 4096, "pooling": "mean"}),
    ("fm", {"dim": 1, "pooling": "mean", "l2": 0.3}),
    ("fm", {"dim": 1500, "init_std": 0.03}),
    ("ffm", {"dim": 6, "linear": True, "normalise": False, "init_std": 0.2}),
    ("deepfm", {"dim": 10, "batch_norm": True}),
    ("nfm", {"dim": 6, "activation": "sigmoid"}),
    ("nfm", {"batch_norm": True}),
    ("dcn", {"structure": "stacked", "linear": True}),
    ("dcnv2", {"cross": "low_rank", "rank": 3, "structure": "stacked"}),
    ("dcnv2", {"cross": "mixture", "rank": 3, "experts": 2}),
    ("xdeepfm", {"fm_term": True}),
    ("autoint", {"hidden": [7], "linear": True, "heads": 1}),
    ("autoint", {"scale_scores": True, "rectify_projections": True, "layer_norm": True}),
    ("gbdt-lr", {"keep_fields": True}),
]
SGD = {"optimizer": "sgd", "learning_rate": 0.5, "table_optimizer": "sgd", "table_learning_rate": 2.0}
ONE_STEP = SGD | {"batch_size": 512, "max_steps": 1, "precision": "fp32"}
every_placement = pytest.mark.parametrize("placement", PLACEMENTS)


@pytest.fixture(scope="module")
def one_batch(tmp_path_factory):
    """By kind, prepared rows that fit in one batch."""
    kinds = {"plain": {}, "lists": {"fields": LISTS, "weighted": True}, "valued": {"fields": VALUED}}
    return cache(lambda kind, rows: write_data(tmp_path_factory.mktemp(kind), [rows - 3, 3], **kinds[kind]))


def with_leaves(job, rows):
    """The fields and rows with each tree's leaf, found by walking LightGBM's own dump of the trees."""
    codes, fields = job.forest.codes, job.schema.fields
    trees = lightgbm.Booster(model_str=job.forest.model).dump_model()["tree_info"]
    for row in rows:
        x = [codes[f.name].get(row[f.name], np.nan) if f.has_ids else row[f.name] for f in fields if not f.multi]
        for field in (field for field in fields if field.multi):
            entries = list(zip(row[field.name], row.get(field.values_column, [1] * len(row[field.name])), strict=True))
            x += [sum(value for one, value in entries if one == known) for known in codes[field.name]]
        row |= {f"__tree{n}__": 0 for n in range(job.recipe.values["trees"])}
        for n, tree in enumerate(trees):
            node = tree["tree_structure"]
            while "split_feature" in node:
                value, threshold = x[node["split_feature"]], node["threshold"]
                left = (
                    value <= threshold
                    if node["decision_type"] == "<="
                    else str(value).removesuffix(".0") in threshold.split("||")
                )
                node = node["left_child" if left else "right_child"]
            row[f"__tree{n}__"] = node.get("leaf_index", 0)
    leaves = [Field(name=f"__tree{n}__", kind="category", size=3) for n in range(job.recipe.values["trees"])]
    return [*fields, *leaves] if job.recipe.values["keep_fields"] else leaves


@cache
def plain_sgd_step(data, model, settings):
    """The weights before and after one step of autograd on the formula, in float64."""
    job = make_job(data, model, **{name: list(v) if isinstance(v, tuple) else v for name, v in settings})
    job, rows = job.fitted(silent), read_split(data, "train").to_pylist()
    fields = with_leaves(job, rows) if job.forest else job.schema.fields
    before = {name: tensor for name, tensor in initial_weights(job).items() if not name.endswith(("mean", "variance"))}
    weights = {name: tensor.double().requires_grad_() for name, tensor in before.items()}
    labels, shares = (torch.tensor([row.get(name, 1) for row in rows]).double() for name in ("label", WEIGHT))
    scores = formulas.logits(model, weights, fields, rows, job.recipe.values, real=shares > 0).sigmoid()
    losses = -(labels * scores.log() + (1 - labels) * (1 - scores).log())
    if job.recipe.train.l2:
        losses = losses + job.recipe.train.l2 * formulas.touched_rows_penalty(weights, fields, rows)
    gradients = torch.autograd.grad(losses @ shares / shares.sum(), weights, materialize_grads=True)
    rate = lambda name: SGD["table_learning_rate" if name.startswith("table/") else "learning_rate"]  # noqa: E731
    return before, {name: (w - rate(name) * gradients[name]).detach().float() for name, w in weights.items()}


def check_one_step(pool, data, run, model, settings, workers, placement):
    settings = SHAPES[model] | ONE_STEP | settings
    job = make_job(data, model, **settings)
    if model == "ffm" and not (settings.get("linear") or job.schema.raw):
        del settings["optimizer"], settings["learning_rate"]
    hashable = tuple((name, tuple(v) if isinstance(v, list) else v) for name, v in settings.items())
    before, expected = plain_sgd_step(data, model, hashable)
    tables = [name.removeprefix("table/") for name in before if name.startswith("table/")]
    if placement == "mixed":
        settings |= {"table_sharding": {tables[-1]: "data_parallel", tables[1]: "column_wise"}}
    pool.train(make_job(data, model, workers, **PLACEMENTS[placement] | settings), run)
    after = stored_state(run)
    torch.testing.assert_close({name: after[name] for name in expected}, expected, atol=1e-5, rtol=0)
    return {name: (after[name] - before[name]).abs().max() for name in before}


def test_the_suite_covers_every_model():
    elsewhere = {"din", "dien", "comirec-sa", "comirec-dr", "kgat", "bpr-mf"}  # in test_sequence_ and _graph_models
    assert MODELS.keys() - SHAPES.keys() == elsewhere


@pytest.mark.parametrize("workers", [1, 2, 3])
@every_placement
@pytest.mark.parametrize("model", SHAPES)
def test_one_sgd_step_equals_the_formula(pool, one_batch, tmp_path, model, placement, workers):
    data = one_batch("lists", 400 if model == "gbdt-lr" else 50)
    moves = check_one_step(pool, data, tmp_path / "run", model, {}, workers, placement)
    assert [name for name, move in moves.items() if move < 1e-5] == []


@pytest.mark.parametrize(("workers", "placement"), [(1, "local"), (3, "mixed")])
@pytest.mark.parametrize("kind", ["plain", "valued"])
@pytest.mark.parametrize("model", SHAPES)
def test_other_kinds_of_data(pool, one_batch, tmp_path, model, kind, workers, placement):
    data = one_batch(kind, 400 if model == "gbdt-lr" else 50)
    check_one_step(pool, data, tmp_path / "run", model, {}, workers, placement)


@pytest.mark.parametrize(("workers", "placement"), [(1, "local"), (2, "planner"), (3, "mixed")])
@pytest.mark.parametrize(("model", "settings"), VARIANTS, ids=str)
def test_variants(pool, one_batch, tmp_path, model, settings, workers, placement):
    data = one_batch("lists", 400 if model == "gbdt-lr" else 50)
    check_one_step(pool, data, tmp_path / "run", model, settings, workers, placement)


@every_placement
@pytest.mark.parametrize("tags", [[[], []], [[], [3, 3]]], ids=str)
@pytest.mark.parametrize("model", ["lr", "fm"])
def test_fewer_rows_than_workers(pool, tmp_path, model, placement, tags):
    data = write_data(tmp_path / "data", [2], fields=LISTS[:5], tags=pa.array(tags, pa.list_(pa.int32())))
    check_one_step(pool, data, tmp_path / "run", model, {"batch_size": 2}, 3, placement)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    write_synthetic_criteo(folder / "rows.txt", 40_000)
    rec_dist.prepare("criteo", folder / "rows.txt", folder / "data", ratios="6,2,2")
    return folder / "data"


@pytest.mark.parametrize("model", SHAPES)
def test_whole_runs_agree(pool, planted, tmp_path, model):
    """Under the default optimizers, while the models are still learning fast and small differences show most."""
    shape = {"hidden": [64, 64]} if "hidden" in SHAPES[model] else {}
    shape |= {"xdeepfm": {"cin": [8, 8, 8]}, "autoint": {"head_dim": 8}, "gbdt-lr": {"trees": 30}}.get(model, {})
    aucs = []
    for workers, placement in [(1, "local"), (2, "planner"), (2, "local"), (3, "column_wise")]:
        run = tmp_path / f"{workers}-{placement}"
        pool.train(make_job(planted, model, workers, epochs=2, batch_size=256, **shape, **PLACEMENTS[placement]), run)
        aucs.append(rec_dist.evaluate(run).auc)
    assert min(aucs) > 0.55
    assert max(aucs) - min(aucs) <= 0.002


def test_whole_runs_agree_in_bf16(pool, tmp_path):
    write_synthetic_criteo(tmp_path / "rows.txt", 200_000)
    rec_dist.prepare("criteo", tmp_path / "rows.txt", tmp_path / "data")
    jobs = [make_job(tmp_path / "data", "deepfm", workers, epochs=2) for workers in (1, 2, 3)]
    if not jobs[0].bf16:
        pytest.skip("this processor has no bf16 instructions")
    jobs.append(make_job(tmp_path / "data", "deepfm", epochs=2, precision="fp32"))
    aucs = [pool.train(job, tmp_path / str(number)).validation.auc for number, job in enumerate(jobs)]
    assert min(aucs) > 0.8
    assert max(aucs) - min(aucs) <= 0.002


@pytest.mark.parametrize(
    ("options", "placements"),
    [
        ({}, ["mixed", "column_wise", "table_wise"]),
        ({"table_optimizer": "rowwise_adagrad", "batch_norm": True}, ["planner", "data_parallel", "table_wise"]),
        ({"negative_rate": 0.3, "l2": 0.01}, ["local", "mixed", "planner"]),
        ({"table_optimizer": "adam"}, ["local"] * 3),
        ({"table_optimizer": "dense", "table_l2": 0.01, "clip_norm": 0.1}, ["local"] * 3),
    ],
    ids=str,
)
def test_resume_in_mid_epoch_on_other_workers_and_shardings(pool, tmp_path, options, placements):
    data = write_data(tmp_path / "data", [300, 3], fields=LISTS, weighted=True)
    settings = SHAPES["deepfm"] | {"batch_size": 32, "precision": "fp32"} | options
    pool.train(make_job(data, "deepfm", 1, max_steps=17, **settings), tmp_path / "whole")
    for steps, workers, placement in zip([3, 8, 12, 17], [2, 3, 2, 1], [*placements, "local"], strict=True):
        job = make_job(data, "deepfm", workers, max_steps=steps, **settings, **PLACEMENTS[placement])
        assert pool.train(job, tmp_path / "parts").steps == steps
    torch.testing.assert_close(stored_state(tmp_path / "parts"), stored_state(tmp_path / "whole"), atol=1e-5, rtol=0)
