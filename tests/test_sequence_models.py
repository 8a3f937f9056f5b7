"""DIN, DIEN and ComiRec against their formulas and protocols, on any worker count."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sequence_formulas as plain
import torch
from formulas import Layers
from rank_pool import PLACEMENTS, make_job
from samples import initial_weights, stored_state
from sklearn.metrics import roc_auc_score

from rec_dist import UserError, evaluate, predict, prepare, recommend, train
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import DRAW, GROUP, WEIGHT, Schema
from rec_dist.data.histories import Histories, load_categories
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.network import Network
from rec_dist.engine.runs import Run
from rec_dist.serving.evaluating import Trial
from rec_dist.serving.scoring import scoring_job
from rec_dist.tasks.samples import log_uniform_without_repeats

SMALL = {"dim": 11, "init_std": 0.3, "max_history": 6}
SHAPES = {
    "din": SMALL | {"hidden": [7, 5], "attention_hidden": [6, 4]},
    "dien": SMALL | {"hidden": [7]},
    "comirec-sa": SMALL | {"interests": 3},
    "comirec-dr": SMALL | {"interests": 3},
}
ONE_STEP = {"optimizer": "sgd", "learning_rate": 0.5, "table_optimizer": "sgd", "table_learning_rate": 2.0}
ONE_STEP |= {"batch_size": 20, "max_steps": 1, "precision": "fp32"}


def write_interactions(folder, users, items, seed=0, longest=12):
    """Each user keeps to one of five tastes, which are also the categories."""
    rng = np.random.default_rng(seed)
    owners = np.arange(users).repeat(rng.integers(5, longest, users))
    chosen = owners % 5 + 5 * rng.integers(0, items // 5, len(owners))
    columns = {
        "user": [f"u{n}" for n in owners],
        "item": [f"i{n}" for n in chosen],
        "time": rng.permutation(len(owners)),
    }
    pq.write_table(pa.table(columns), folder / "views.parquet")
    listed = {"item": [f"i{n}" for n in range(items)], "category": [f"c{n % 5}" for n in range(items)]}
    pq.write_table(pa.table(listed), folder / "items.parquet")
    return partial(prepare, "interactions", folder / "views.parquet", items=folder / "items.parquet")


def write_log(path, rows, seed=0):
    """A click log with random labels, and histories that are null, empty, short and long."""
    rng = np.random.default_rng(seed)
    histories = [None if n < 0 else rng.integers(0, 25, n).tolist() for n in rng.choice([-1, 0, 1, 2, 5, 9], rows)]
    columns = {"label": rng.integers(0, 2, rows), "ad": rng.integers(0, 25, rows), "clicked": histories}
    columns |= {
        "site": rng.integers(0, 4, rows),
        "tags": [rng.integers(0, 6, n).tolist() for n in rng.integers(0, 3, rows)],
    }
    pq.write_table(pa.table(columns | {"w": rng.choice([0, 1, 2.5], rows, p=[0.1, 0.6, 0.3])}), path)
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    make = write_interactions(folder, 120, 40)
    make(folder / "din", protocol="din")
    make(folder / "din-time", protocol="din", split="time")
    make(folder / "comirec", protocol="comirec", ratios="2,1,1")
    prepare("table", write_log(folder / "log.parquet", 3000), folder / "log", history="clicked=ad", weight="w")
    return folder


def data_for(prepared, model):
    return prepared / ("comirec" if model.startswith("comirec") else "din")


def batches_of(job, split="train", seed=0, ranks=Ranks(), size=None, epoch=0):  # noqa: B008
    task = Network(job, ranks).task
    samples = task.samples(split, size or job.batch_size, seed)
    return task, samples.batches(epoch * samples.steps_per_epoch, (epoch + 1) * samples.steps_per_epoch)


def as_python(columns):
    return {name: c.to_pylist() if isinstance(c, pa.Array) else np.asarray(c).tolist() for name, c in columns.items()}


def plain_retrieval_loss(job, weights, columns):
    layers, table = Layers(weights, job.recipe.values, None), weights["table/item"][:, :-1]
    losses = [
        plain.sampled_softmax(
            plain.interests(job.recipe.model, layers, table[history]),
            table,
            target,
            columns["negatives"],
            columns[DRAW],
        )
        for history, target in zip(columns["history"], columns["item"], strict=True)
    ]
    return sum(losses) / len(losses)


def plain_behaviour_loss(job, weights, columns):
    """`columns` are after the transform, which has tests of its own."""
    settings, shares = job.recipe.values, torch.tensor(columns[WEIGHT]).double()
    log = job.schema.sequences is None
    tables, lists = (["ad"], ["clicked"]) if log else (["item", "category"], ["history", "category_history"])
    layers, rows = Layers(weights, settings, shares > 0), range(len(shares))
    vectors = lambda names: [plain.entry_vectors(weights, tables, *(columns[n][row] for n in names)) for row in rows]  # noqa: E731
    candidates = plain.entry_vectors(weights, tables, *(columns[name] for name in tables))
    logits = weights["bias"] + sum(weights[f"table/{name}"][columns[name], -1] for name in tables)
    context = candidates[:, :0]
    if log:
        pooled = torch.stack([weights["table/tags"][ids].sum(0) for ids in columns["tags"]])
        others = torch.stack([weights["table/site"][columns["site"]], pooled], dim=1)
        logits, context = logits + others[..., -1].sum(1), others[..., :-1].flatten(1)
    extra = 0
    if job.recipe.model == "din":
        logits = logits + plain.din(layers, candidates, vectors(lists), context)
    else:
        deep, steps = plain.dien(
            layers, candidates, vectors(lists), vectors([f"__negative__{n}" for n in lists]), context
        )
        counted = [(share, loss) for share, losses in zip(shares, steps, strict=True) for loss in losses]
        logits, extra = logits + deep, sum(s * loss for s, loss in counted) / sum(s for s, _ in counted)
    if strength := settings.get("batch_aware_l2"):
        held = lambda c: [  # noqa: E731
            {("ad", n) for n in [ad, *seen]} | {("tags", n) for n in tags}
            for ad, seen, tags, w in zip(c["ad"], c["clicked"], c["tags"], c[WEIGHT], strict=True)
            if w
        ]
        task, batches = batches_of(job)
        counts = Counter(key for batch in batches for row in held(as_python(task.transform(batch))) for key in row)
        distinct = set().union(*held(columns))
        extra = strength * sum(
            weights[f"table/{table}"][n, :-1].square().sum() / counts[table, n] for table, n in distinct
        )
    labels = torch.tensor(columns["label"]).double()
    return (
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, shares, reduction="sum") / shares.sum()
        + extra
    )


def check_one_step(pool, data, run, model, settings, workers, placement):
    settings = SHAPES[model] | ONE_STEP | settings
    job = make_job(data, model, **settings)
    task, batches = batches_of(job)
    before = {name: tensor for name, tensor in initial_weights(job).items() if not name.endswith(("mean", "variance"))}
    weights = {name: tensor.double().requires_grad_() for name, tensor in before.items()}
    if model.startswith("comirec"):
        loss = plain_retrieval_loss(job, weights, as_python(next(batches)))
    else:
        loss = plain_behaviour_loss(job, weights, as_python(task.transform(next(batches))))
    gradients = torch.autograd.grad(loss, weights)
    expected = {
        n: (w - (2.0 if n.startswith("table/") else 0.5) * gradients[n]).detach().float() for n, w in weights.items()
    }
    pool.train(make_job(data, model, workers, **settings, **PLACEMENTS[placement]), run)
    after = stored_state(run)
    torch.testing.assert_close({name: after[name] for name in expected}, expected, atol=1e-5, rtol=0)
    assert all((after[name] - before[name]).abs().max() > 1e-3 for name in before if name.startswith("table/"))


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("placement", [name for name in PLACEMENTS if name != "mixed"])
@pytest.mark.parametrize("model", SHAPES)
def test_one_sgd_step_equals_the_formula(pool, prepared, tmp_path, model, placement, workers):
    check_one_step(pool, data_for(prepared, model), tmp_path / "run", model, {}, workers, placement)


@pytest.mark.parametrize(("workers", "placement"), [(1, "local"), (3, "table_wise")])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("dien", {}),
        ("din", {"batch_aware_l2": 5}),
        ("din", {"attention": "unnormalised", "attention_activation": "dice"}),
    ],
    ids=str,
)
def test_on_a_click_log_with_empty_histories(pool, prepared, tmp_path, model, settings, workers, placement):
    check_one_step(pool, prepared / "log", tmp_path / "run", model, settings, workers, placement)


@pytest.mark.parametrize("model", SHAPES)
def test_a_rank_without_rows(pool, prepared, tmp_path, model):
    settings = (
        SHAPES[model] | ONE_STEP | {"batch_size": 4} | ({"attention_activation": "dice"} if model == "din" else {})
    )
    for workers in (1, 3):
        pool.train(make_job(data_for(prepared, model), model, workers, **settings), tmp_path / str(workers))
    torch.testing.assert_close(stored_state(tmp_path / "3"), stored_state(tmp_path / "1"), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("model", SHAPES)
def test_whole_runs_agree_and_learn_the_tastes(pool, tmp_path, model):
    protocol = data_for(tmp_path, model).name
    write_interactions(tmp_path, 3000, 500, longest=9)(
        tmp_path / "data", protocol=protocol, **{"ratios": "2,1,0"} if protocol != "din" else {}
    )
    results = []
    for workers, placement in [(1, "local"), (2, "planner"), (3, "column_wise")]:
        job = make_job(tmp_path / "data", model, workers, dim=11, epochs=2, batch_size=256, **PLACEMENTS[placement])
        metrics = pool.train(job, tmp_path / placement).validation.as_dict()
        results.append(metrics.get("auc") or metrics["recall@50"])
    assert min(results) > (0.85 if protocol == "din" else 0.35)
    assert max(results) - min(results) <= 0.002


def users_items(data):
    histories = Histories.load(data, Schema.load(data))
    return histories, [items.tolist() for items in np.split(histories.items, histories.starts[1:-1])]


def real_rows(batches, *names):
    rows = (row for batch in map(as_python, batches) for row in zip(*(batch[n] for n in (WEIGHT, *names)), strict=True))
    return [row[1:] for row in rows if row[0]]


@pytest.mark.parametrize("name", ["din", "din-time"])
def test_din_samples_follow_the_protocol(prepared, name):
    job = make_job(prepared / name, "din", max_history=4)
    histories, items = users_items(prepared / name)
    cuts = [np.zeros(len(items), int), histories.valid_from, histories.test_from, histories.lengths]
    for split, firsts, stops in zip(["train", "valid", "test"], cuts, cuts[1:], strict=False):
        targets = [(user, n) for user in range(len(items)) for n in range(max(1, firsts[user]), stops[user])]
        rows = real_rows(batches_of(job, split, None)[1], GROUP, "label", "item", "history")
        assert rows[::2] == [(u, 1, items[u][n], items[u][max(0, n - 4) : n]) for u, n in targets]
        for (user, label, item, history), positive in zip(rows[1::2], rows[::2], strict=True):
            assert (user, label, history) == (positive[0], 0, positive[3])
            assert 0 < item <= 40
            assert item not in items[user][: stops[user] if name == "din-time" else None]
    fixed = real_rows(batches_of(job, "train", None)[1], "label", "item", "history")
    first, second = (real_rows(batches_of(job, epoch=n)[1], "label", "item", "history") for n in (0, 1))
    positives = lambda rows: sorted(row for row in rows if row[0])  # noqa: E731
    assert positives(first) == positives(second) == positives(fixed)
    assert sorted(first) != sorted(second), "each epoch has its own negatives"


def test_histories_get_their_categories_and_other_items_as_negatives(prepared):
    job = make_job(prepared / "din", "dien", max_history=4)
    task, batches = batches_of(job, size=2000)
    columns, categories = as_python(task.transform(next(batches))), load_categories(job.data, job.schema)
    true, others = (np.concatenate(columns[name]).astype(int) for name in ("history", "__negative__history"))
    assert (true != others).all()
    assert set(others) == set(range(1, 41))
    assert columns["category"] == categories[columns["item"]].tolist()
    for prefix, ids in (("", true), ("__negative__", others)):
        assert np.concatenate(columns[f"{prefix}category_history"]).tolist() == categories[ids].tolist()


def test_comirec_samples_follow_the_protocol(prepared):
    job, (histories, items) = (
        make_job(prepared / "comirec", "comirec-sa", max_history=6),
        users_items(prepared / "comirec"),
    )
    allowed = {
        (tuple(own[max(0, k - 6) : k]), own[k])
        for own, n in zip(items, histories.valid_from, strict=True)
        for k in range(4, n)
    }
    drawn = {
        (tuple(h), item)
        for n in range(30)
        for h, item in real_rows(batches_of(job, size=50, epoch=n)[1], "history", "item")
    }
    assert drawn == allowed


def test_negatives_are_log_uniform():
    rng = np.random.default_rng(0)
    draws = [log_uniform_without_repeats(rng, 50, 10) for _ in range(4000)]
    assert all(len(set(ids)) == 10 <= count for ids, count in draws)
    chances = np.log(np.arange(2, 52) / np.arange(1, 51)) / np.log(51)
    np.testing.assert_allclose(np.bincount([ids[0] for ids, _ in draws], minlength=51)[1:] / 4000, chances, atol=0.02)
    expected = np.mean([1 - (1 - chances) ** count for _, count in draws], axis=0)
    np.testing.assert_allclose(np.bincount(np.concatenate([ids for ids, _ in draws]))[1:] / 4000, expected, atol=0.04)


@pytest.mark.parametrize("model", ["din", "dien"])
def test_random_labels_stay_random_and_a_row_scores_the_same_in_any_company(prepared, tmp_path, model):
    train(prepared / "log", model, tmp_path / "run", epochs=3, dim=8)
    assert evaluate(tmp_path / "run", data=write_log(tmp_path / "new.parquet", 4000, seed=1)).auc == pytest.approx(
        0.5, abs=0.03
    )
    rows = pq.read_table(tmp_path / "new.parquet")
    predict(tmp_path / "run", tmp_path / "new.parquet", tmp_path / "all.parquet")
    together = pq.read_table(tmp_path / "all.parquet")["score"].to_numpy()
    for row in {str(history and len(history)): n for n, history in enumerate(rows["clicked"].to_pylist())}.values():
        pq.write_table(rows[row : row + 1], tmp_path / "one.parquet")
        predict(tmp_path / "run", tmp_path / "one.parquet", tmp_path / "score.parquet", overwrite=True)
        assert pq.read_table(tmp_path / "score.parquet")["score"][0].as_py() == pytest.approx(together[row], abs=1e-6)


@pytest.mark.parametrize("model", ["din", "deepfm", "poly2"])
def test_raw_histories_score_as_prepared_ones_after_the_data_is_gone(pool, tmp_path, model):
    write_interactions(tmp_path, 200, 40)(tmp_path / "data", protocol="din", split="no-valid")
    run, job = tmp_path / "run", make_job(tmp_path / "data", model, max_history=4)
    assert train(tmp_path / "data", model, run, epochs=1, max_history=4).validation is None
    metrics, names = evaluate(run), [None, *load_vocabulary(run, job.schema.fields[0]).to_pylist()]
    sharded = pool.run(3, Trial(Run.open(run), scoring_job(Run.open(run), job.data, 3, "cpu"), "test").evaluate)
    assert (sharded[0].rows, sharded[0].values) == (metrics.rows, pytest.approx(metrics.values, abs=1e-6))
    rows, items = real_rows(batches_of(job, "test", None)[1], "label", "item", GROUP), users_items(job.data)[1]
    lines = [f"{names[item]},{'|'.join(names[n] for n in items[user][:-1])}\n" for _, item, user in rows]
    (tmp_path / "rows.csv").write_text("item,history\n" + "".join(lines))
    (tmp_path / "data").rename(tmp_path / "gone")
    predict(run, tmp_path / "rows.csv", tmp_path / "scores.parquet")
    scores = pq.read_table(tmp_path / "scores.parquet")["score"].to_numpy()
    assert metrics.auc == pytest.approx(roc_auc_score([row[0] for row in rows], scores), abs=1e-4)
    assert metrics.gauc == pytest.approx(np.mean(scores[::2] > scores[1::2]))


@pytest.fixture(scope="module", params=["comirec-sa", "comirec-dr"])
def retriever(request, tmp_path_factory):
    """A run, and its ranking by the plain formulas."""
    folder, model = tmp_path_factory.mktemp("retriever"), request.param
    write_interactions(folder, 400, 330)(folder / "data", protocol="comirec", min_count=1)
    train(folder / "data", model, folder / "run", max_steps=3, validations_per_epoch=1, **SHAPES[model])
    weights = {name: tensor.double() for name, tensor in stored_state(folder / "run").items()}
    table, categories = weights["table/item"][:, :-1], load_categories(folder / "data", Schema.load(folder / "data"))

    def ranked(history, count, **options):
        vectors = plain.interests(model, Layers(weights, None, None), table[history[-6:]])
        return plain.retrieve(vectors, table, count, categories, **options)

    return folder / "run", ranked, categories


@pytest.mark.parametrize(
    ("workers", "cutoffs", "diversity"), [(1, [3, 20, 3], 0), (3, [7, 1000], 0), (2, [4, 10], 0.1)]
)
def test_ranking_metrics_equal_a_loop_over_the_whole_catalogue(pool, retriever, workers, cutoffs, diversity):
    run, ranked, categories = retriever
    histories, items = users_items(run.parent / "data")
    counts = Counter(item for own, n in zip(items, histories.valid_from, strict=True) for item in own[:n])
    popular = sorted(range(1, len(categories) - 1), key=lambda item: -counts[item])
    held_out = [
        (own[: int(0.8 * len(own))], own[int(0.8 * len(own)) :])
        for own, n in zip(items, histories.test_from, strict=True)
        if not n
    ]
    job = scoring_job(Run.open(run), run.parent / "data", workers, "cpu", cutoffs=cutoffs, diversity=diversity)
    metrics = pool.run(workers, Trial(Run.open(run), job, "test").evaluate)[0]
    assert metrics.rows == len(held_out) == 40
    for ours, ranker in [
        (metrics.values, partial(ranked, diversity=diversity)),
        (metrics.popularity.values, lambda _, n: popular[:n]),
    ]:
        expected = Counter()
        for cutoff in set(cutoffs):
            for history, targets in held_out:
                expected.update(plain.ranking_metrics(ranker(history, cutoff), targets, cutoff, categories))
        assert ours == pytest.approx({name: total / 40 for name, total in expected.items()}, abs=1e-6)


def test_recommend_speaks_in_raw_ids(cli, retriever, tmp_path):
    run, ranked, _ = retriever
    data = run.parent / "data"
    schema, items = Schema.load(data), users_items(data)[1]
    names = [None, *load_vocabulary(run, schema.fields[0]).to_pylist()]
    user, own = load_vocabulary(data, schema.sequences.user)[17].as_py(), items[17]
    raw = lambda ids: [names[n] for n in ids]  # noqa: E731
    _, out, error = cli("recommend", run, "--history", ",".join(["new", *raw(own)]), "--top", 5, "--json")
    assert (json.loads(out)["items"], json.loads(out)["unknown"]) == (raw(ranked(own, 5)), ["new"])
    assert "1 unknown ids were left out: new" in error
    assert recommend(run, user=user, top=999, exclude_seen=True)[0].items[:50] == raw(ranked(own, 50, seen=own))
    assert len(recommend(run, user=user, top=999, exclude_seen=True)[0].items) == len(names) - 1 - len(set(own))
    assert recommend(run, user=user, top=8, diversity=0.2, exclude_seen=True)[0].items == raw(
        ranked(own, 8, diversity=0.2, seen=own)
    )
    (tmp_path / "users.txt").write_bytes(f"\ufeffnobody\r\n\r\n{user}\r\n".encode())
    _, out, error = cli("recommend", run, "--users", tmp_path / "users.txt", "--top", 3)
    assert [line.split("\t")[:2] for line in out.splitlines()] == [[user, item] for item in raw(ranked(own, 3))]
    assert "nobody" in error
    for words in (
        ["--user", "nobody"],
        ["--history", "new\udcff"],
        ["--history", names[1], "--diversity", -1],
        [],
        ["--user", user, "--top", 0],
    ):
        assert cli("recommend", run, *words)[:2] == (2, "")
    assert "use `rec-dist recommend`" in cli("predict", run, tmp_path / "users.txt", "--out", tmp_path / "s.csv")[2]


@pytest.mark.parametrize(
    ("name", "model", "settings", "message"),
    [
        ("din", "comirec-sa", {}, "--protocol comirec"),
        ("comirec", "din", {}, "--protocol comirec"),
        ("din", "gbdt-lr", {}, "needs rows of a table"),
        ("din", "din", {"negative_rate": 0.5}, "no effect"),
        ("din", "din", {"pooling": "mean"}, "no effect"),
        ("comirec", "comirec-dr", {"monitor": "auc"}, "no effect"),
        ("comirec", "comirec-dr", {"negatives": 40}, "below the 40 items"),
    ],
)
def test_what_does_not_fit_is_refused(prepared, tmp_path, name, model, settings, message):
    with pytest.raises(UserError, match=message):
        train(prepared / name, model, tmp_path / "run", **settings)


@pytest.mark.parametrize(
    ("model", "change"),
    [
        *(
            ("din", {name: value})
            for name, value in [("attention_hidden", [3]), ("dropout", 0.5), ("batch_norm", True), ("l2", 1)]
        ),
        *(
            ("dien", {name: value})
            for name, value in [
                ("auxiliary_weight", 0),
                ("auxiliary_weight", 3),
                ("max_history", 2),
                ("precision", "bf16"),
            ]
        ),
        *(
            (model, change)
            for model in ("comirec-sa", "comirec-dr")
            for change in ({"negatives": 1}, {"interests": 1}, {"precision": "bf16"})
        ),
    ],
    ids=str,
)
def test_settings_change_the_weights(prepared, tmp_path, model, change):
    for name, settings in [("base", {}), ("changed", change)]:
        train(data_for(prepared, model), model, tmp_path / name, **SHAPES[model] | ONE_STEP | settings)
    assert not torch.equal(*(stored_state(tmp_path / name)["table/item"] for name in ("base", "changed")))


def test_din_needs_a_history(data, tmp_path):
    with pytest.raises(UserError, match="din needs histories"):
        train(data, "din", tmp_path / "run")
