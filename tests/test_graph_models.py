"""KGAT and BPR-MF against their formulas, on any worker count."""

import json
import shutil
from collections import Counter
from functools import cache

import graph_formulas as plain
import numpy as np
import pytest
import torch
from rank_pool import PLACEMENTS, make_job
from samples import initial_weights, stored_state, vocabulary

import rec_dist
from rec_dist import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import WEIGHT, Schema
from rec_dist.data.graphs import Graph
from rec_dist.data.histories import Histories
from rec_dist.engine.learner import Learner
from rec_dist.engine.runs import Run
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph
from rec_dist.serving.evaluating import Trial
from rec_dist.serving.scoring import scoring_job
from rec_dist.tasks.graph import attention
from rec_dist.tasks.graph.neighbourhoods import Neighbourhoods
from rec_dist.tasks.graph.samples import NODES, RELATIONS

SGD = {"optimizer": "sgd", "learning_rate": 0.5, "table_optimizer": "sgd", "table_learning_rate": 2.0}
VECTORS = {"dim": 11, "init_std": 0.3, "l2": 0.05, "batch_size": 256}
SMALL = VECTORS | {"layers": [7, 5, 3], "relation_dim": 6, "dropout": 0.0, "kg_batch_size": 1024, "kg_weight": 0.7}
ALONE = {"bpr_mf_epochs": 0}
UNLIMITED = {"fanout": 10**6}
USERS, ITEMS, ENTITIES = 25, 120, 135


def write_files(folder, test_seed=1, test_ids=(USERS + 2, ENTITIES + 5)):
    """Some items are no entity, and some users and items are only in the test file."""
    folder.mkdir()
    rng, test_rng = np.random.default_rng(0), np.random.default_rng(test_seed)
    triples = np.column_stack([rng.integers(5, ITEMS, 200), rng.integers(3, size=200), rng.integers(90, ENTITIES, 200)])
    np.savetxt(folder / "kg_final.txt", triples, fmt="%d")
    for name, draw, (users, items) in [("train", rng, (USERS, ITEMS)), ("test", test_rng, test_ids)]:
        lines = [[user, *draw.choice(items, draw.integers(1, 14), replace=False)] for user in range(users)]
        (folder / f"{name}.txt").write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each phase of an epoch is one step."""
    folder = tmp_path_factory.mktemp("graph")
    rec_dist.prepare("kgat", write_files(folder / "raw"), folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph-run") / "run"
    rec_dist.train(data, "kgat", folder, **SMALL, epochs=3, bpr_mf_epochs=3, cutoffs=[3, 20])
    return folder


def loaded(data):
    schema = Schema.load(data)
    return Graph.load(data, schema), Histories.load(data, schema)


@cache
def plain_steps(data, model, settings, steps):
    """The weights before and after SGD on the dense formulas in float64, given the draws of each step."""
    settings = json.loads(settings)
    job, edges = make_job(data, model, **settings), plain.edges_of(loaded(data)[0])
    values, before = job.recipe.values, initial_weights(job)
    weights = {name: tensor.double() for name, tensor in before.items() if name != "edge_weights"}
    edge_weights = plain.fixed_weights(edges)
    for columns in Learner(job, Ranks()).reader.batches(0, steps):
        weights, triples = {name: w.detach().requires_grad_() for name, w in weights.items()}, columns[NODES].T.tolist()
        if RELATIONS in columns:
            loss = values["kg_weight"] * plain.transr_loss(weights, triples, columns[RELATIONS], values["l2"])
        else:
            loss = plain.bpr_loss(plain.final_vectors(weights, edges, edge_weights, values), triples, values["l2"])
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        rate = lambda name: SGD["table_learning_rate" if name.startswith("table/") else "learning_rate"]  # noqa: E731
        weights = {name: (w - rate(name) * gradients[name].nan_to_num()).detach() for name, w in weights.items()}
        if RELATIONS in columns and values["edge_weights"] == "attention":
            edge_weights = plain.attention(weights, edges)
    weights |= {"edge_weights": edge_weights} if "edge_weights" in before else {}
    return before, {name: tensor.float() for name, tensor in weights.items()}


def check_steps(pool, data, run, model, settings, steps, workers, placement, propagation):
    before, expected = plain_steps(data, model, json.dumps(settings), steps)
    pool.train(make_job(data, model, workers, max_steps=steps, **settings, **propagation, **PLACEMENTS[placement]), run)
    after = stored_state(run)
    torch.testing.assert_close({name: after[name] for name in expected}, expected, atol=1e-5, rtol=0)
    assert [name for name in before if (after[name] - before[name]).abs().max() < 1e-4] == []


SHARDED = [(1, "local"), (2, "local"), (1, "planner"), (2, "table_wise"), (3, "column_wise"), (3, "data_parallel")]


@pytest.mark.parametrize("propagation", [{}, UNLIMITED], ids=["full", "unlimited"])
@pytest.mark.parametrize(("workers", "placement"), SHARDED)
def test_both_phases_and_attention_equal_the_formulas(pool, data, tmp_path, workers, placement, propagation):
    check_steps(pool, data, tmp_path / "run", "kgat", SMALL | ALONE | SGD, 3, workers, placement, propagation)


@pytest.mark.parametrize(("workers", "propagation"), [(1, {}), (3, {}), (2, UNLIMITED)])
@pytest.mark.parametrize(
    "variant",
    [{"aggregator": "gcn"}, {"aggregator": "graphsage"}, {"edge_weights": "fixed", "layers": [4]}],
    ids=str,
)
def test_variants(pool, data, tmp_path, variant, workers, propagation):
    check_steps(pool, data, tmp_path / "run", "kgat", SMALL | ALONE | SGD | variant, 3, workers, "local", propagation)


@pytest.mark.parametrize(("workers", "placement"), SHARDED)
def test_bpr_mf_equals_its_formula(pool, data, tmp_path, workers, placement):
    settings = VECTORS | {name: value for name, value in SGD.items() if name.startswith("table")}
    check_steps(pool, data, tmp_path / "run", "bpr-mf", settings, 2, workers, placement, {})


@pytest.mark.parametrize(("workers", "placement"), [(2, "planner"), (3, "column_wise")])
@pytest.mark.parametrize("batch", [{}, {"batch_size": 2, "kg_batch_size": 2}], ids=["large", "fewer than workers"])
def test_workers_draw_the_same_neighbours(pool, data, tmp_path, workers, placement, batch):
    settings = SMALL | ALONE | SGD | {"fanout": [3, 2, 2], "max_steps": 1} | batch
    pool.train(make_job(data, "kgat", **settings), tmp_path / "one")
    pool.train(make_job(data, "kgat", workers, **settings, **PLACEMENTS[placement]), tmp_path / "many")
    torch.testing.assert_close(stored_state(tmp_path / "many"), stored_state(tmp_path / "one"), atol=1e-5, rtol=0)


def test_a_sample_takes_edges_evenly_and_keeps_their_total_weight(data):
    graph = loaded(data)[0]
    nodes, identity = np.arange(graph.nodes, dtype=np.int32), torch.eye(graph.nodes)
    even = Neighbourhoods(graph, (1 / graph.degrees.repeat(graph.degrees)).astype(np.float32), 1, Ranks())
    uneven = Neighbourhoods(graph, np.random.default_rng(0).random(len(graph.tails), np.float32) ** 4, 1, Ranks())

    def matrix(shared, key=None):
        part = shared.exact(nodes, training=False) if key is None else shared.sampled(nodes[1:], [2], key)
        return part.hops[0].edges.times(identity[part.nodes.tolist()])[1 - graph.nodes :]

    assert matrix(even, 0).count_nonzero(1).max() == 2 < graph.degrees.max()
    torch.testing.assert_close(sum(matrix(even, key) for key in range(2000)) / 2000, matrix(even), atol=0.025, rtol=0)
    torch.testing.assert_close(matrix(uneven, 0).sum(1), matrix(uneven).sum(1))


def test_attention_in_many_blocks(data, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK_EDGES", 7)
    job = make_job(data, "kgat", **SMALL)
    task, weights = Learner(job, Ranks()).network.task, initial_weights(job)
    edges, vectors = plain.edges_of(task.graph), plain.base_vectors(weights)
    found = attention.attention_weights(task.graph, task.model.transr, vectors, slice(0, task.graph.nodes))
    torch.testing.assert_close(found, plain.attention(weights, edges))
    torch.testing.assert_close(attention.fixed_weights(task.graph), plain.fixed_weights(edges).float())


def test_draws_follow_the_protocol(data):
    graph, histories = loaded(data)
    edges, nodes_of = set(plain.edges_of(graph)), lambda items: set(graph.item_nodes[items].tolist())
    own = {
        graph.user_nodes[user + 1]: nodes_of(histories.items[start : start + count])
        for user, (start, count) in enumerate(zip(histories.starts, histories.valid_from, strict=False))
    }
    reader = Learner(make_job(data, "kgat", **SMALL | {"batch_size": 20, "kg_batch_size": 100}), Ranks()).reader
    assert reader.phase_steps == [-(-histories.valid_from.sum() // 20), -(-len(edges) // 100)]
    negatives, heads = set(), set()
    for columns in reader.batches(0, 10 * reader.steps_per_epoch):
        assert columns[WEIGHT].all()
        if RELATIONS not in columns:
            assert len(set(columns[NODES][0])) == 20
            assert all(item in own[user] and other not in own[user] for user, item, other in columns[NODES].T)
            negatives.update(columns[NODES][2])
            continue
        for (head, tail, other), relation in zip(columns[NODES].T, columns[RELATIONS], strict=True):
            assert ((head, relation, tail) in edges, (head, relation, other) in edges, other > 0) == (True, False, True)
            heads.add(head)
    assert negatives == set().union(*own.values())
    assert heads == set(range(1, graph.nodes))


def test_attention_changes_the_output(data, tmp_path):
    """After one epoch both runs have the same weights, and only the edges' differ."""
    scores = []
    for kind in ("attention", "fixed"):
        rec_dist.train(data, "kgat", tmp_path / kind, **SMALL, **ALONE, epochs=1, edge_weights=kind)
        scores.append(torch.tensor(rec_dist.recommend(tmp_path / kind, user=0)[0].scores))
    fixed, attended = (stored_state(tmp_path / kind) for kind in ("fixed", "attention"))
    torch.testing.assert_close({name: attended[name] for name in fixed}, fixed, atol=0, rtol=0)
    assert (scores[0] - scores[1]).abs().max() > 0.05


def test_test_interactions_shape_nothing(data, tmp_path):
    rec_dist.prepare("kgat", write_files(tmp_path / "raw", 2, (USERS + 30, ENTITIES + 80)), tmp_path / "data")
    assert plain.edges_of(loaded(tmp_path / "data")[0]) == plain.edges_of(loaded(data)[0])
    settings = SMALL | {"dropout": 0.2, "epochs": 6, "bpr_mf_epochs": 6, "validations_per_epoch": 1}
    results = [
        rec_dist.train(d, "kgat", tmp_path / str(n), **settings) for n, d in enumerate([data, tmp_path / "data"])
    ]
    assert results[0].validation == results[1].validation
    torch.testing.assert_close(stored_state(tmp_path / "0"), stored_state(tmp_path / "1"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "placements"),
    [
        ({"bpr_mf_epochs": 2, "start_from_bpr_mf": False}, ["planner", "column_wise", "table_wise", "data_parallel"]),
        (ALONE | {"fanout": 3}, ["local", "planner", "local", "planner"]),
        (ALONE | {"table_optimizer": "dense"}, ["local"] * 4),
    ],
    ids=str,
)
def test_resume_in_either_phase_on_other_workers(pool, data, tmp_path, options, placements):
    settings = SMALL | {"batch_size": 64, "kg_batch_size": 300} | options
    assert Learner(make_job(data, "kgat", **settings), Ranks()).reader.phase_steps == [3, 3]
    pool.train(make_job(data, "kgat", max_steps=14, **settings), tmp_path / "whole")
    for steps, workers, placement in zip([2, 6, 8, 10, 14], [2, 3, 2, 3, 1], [*placements, "local"], strict=True):
        job = make_job(data, "kgat", workers, max_steps=steps, **settings, **PLACEMENTS[placement])
        assert pool.train(job, tmp_path / "parts").steps == steps
    whole = stored_state(tmp_path / "whole")
    torch.testing.assert_close(stored_state(tmp_path / "parts"), whole, atol=1e-5, rtol=1e-5)
    steps = {name: int(value) for name, value in whole.items() if "/step/" in name}
    assert {(name.split("/")[0], count) for name, count in steps.items()} == {("bpr", 8), ("transr", 6)}


@pytest.mark.parametrize("propagation", ["full", "sampled"])
def test_stopping_after_every_step_changes_no_bit(data, tmp_path, propagation):
    settings = {"batch_size": 128, "kg_batch_size": 512, "bpr_mf_epochs": 2, "propagation": propagation}
    rec_dist.train(data, "kgat", tmp_path / "whole", max_steps=9, **settings)
    for steps in range(1, 10):
        rec_dist.train(data, "kgat", tmp_path / "parts", max_steps=steps, resume=steps > 1, **settings)
    torch.testing.assert_close(stored_state(tmp_path / "parts"), stored_state(tmp_path / "whole"), atol=0, rtol=0)


def test_start_from_bpr_mf(data, tmp_path):
    still = {"table_learning_rate": 1e-12, "max_steps": 1, "bpr_mf_epochs": 4, "bpr_mf": {"l2": 0.1}}
    result = rec_dist.train(data, "kgat", tmp_path / "kgat", **SMALL, **still)
    alone = rec_dist.train(data, "bpr-mf", tmp_path / "mf", l2=0.1, dim=11, init_std=0.3, epochs=4)
    torch.testing.assert_close(*(stored_state(tmp_path / name)["table/node"] for name in ("kgat", "mf")))
    assert result.validation.bpr_mf.values == alone.validation.values
    assert rec_dist.evaluate(tmp_path / "kgat").bpr_mf.values == rec_dist.evaluate(tmp_path / "mf").values
    rec_dist.train(data, "kgat", tmp_path / "kgat", overwrite=True, **SMALL, **ALONE, max_steps=1)
    assert rec_dist.evaluate(tmp_path / "kgat").bpr_mf is None


def plain_scores(run, data):
    """By user id and item id."""
    (graph, _), weights = loaded(data), stored_state(run)
    vectors = plain.final_vectors(
        weights, plain.edges_of(graph), weights["edge_weights"], Run.open(run).file.recipe.values
    )
    vectors[0] = 0
    return vectors[graph.user_nodes.tolist()] @ vectors[graph.item_nodes.tolist()].T


@pytest.mark.parametrize("workers", [1, 3])
def test_metrics_equal_a_loop_over_all_items(pool, tmp_path, workers):
    """All users and items have edges here, so that no scores tie."""
    raw = write_files(tmp_path / "raw", test_ids=(USERS, ITEMS))
    with (raw / "kg_final.txt").open("a") as triples:
        triples.writelines(f"{item} 0 {ENTITIES + item}\n" for item in range(ITEMS))
    data, run, cutoffs = tmp_path / "data", tmp_path / "run", [3, 20, 110]
    rec_dist.prepare("kgat", raw, data)
    rec_dist.train(data, "kgat", run, **SMALL, **ALONE, epochs=2, fanout=2)
    histories, scores = loaded(data)[1], plain_scores(run, data)
    lists = [own.tolist() for own in np.split(histories.items, histories.starts[1:-1])]
    counts = Counter(item for own, n in zip(lists, histories.valid_from, strict=True) for item in own[:n])
    job = scoring_job(Run.open(run), data, workers, "cpu", cutoffs=cutoffs)
    metrics = pool.run(workers, Trial(Run.open(run), job, "test").evaluate)[0]
    for ours, score in [
        (metrics.values, lambda user, item: scores[user, item]),
        (metrics.popularity.values, lambda _, item: counts[item]),
    ]:
        totals, users = Counter(), 0
        for user, (own, cut) in enumerate(zip(lists, histories.test_from, strict=True), 1):
            unseen = [item for item in range(1, scores.shape[1] - 1) if item not in own[:cut]]
            if targets := set(own[cut:]) - set(own[:cut]):
                users, ranked = users + 1, sorted(unseen, key=lambda item: -score(user, item))
                for cutoff in cutoffs:
                    totals.update(plain.list_metrics(ranked, targets, cutoff))
        assert metrics.rows == users
        assert ours == pytest.approx({name: total / users for name, total in totals.items()}, abs=1e-6)


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_recommend_gives_raw_ids_less_the_users_own(run, data, exclude_seen):
    scores, items, users = plain_scores(run, data), vocabulary(data, "item"), vocabulary(data, "user")
    lines = {
        name: (data.parent / f"raw/{name}.txt").read_text().splitlines()[3].split()[1:] for name in ("train", "test")
    }
    found, unknown, cold = rec_dist.recommend(run, users=[3, "nobody", USERS + 1], top=10**4, exclude_seen=exclude_seen)
    assert set(found.items) == set(items) - set(lines["train"] + lines["test"] * exclude_seen)
    expected = [float(scores[users.index("3") + 1, items.index(item) + 1]) for item in found.items]
    assert found.scores == pytest.approx(expected, abs=1e-5)
    assert found.scores == sorted(found.scores, reverse=True)
    assert (unknown.items, unknown.unknown, cold.items, cold.unknown) == ([], ["nobody"], [], [str(USERS + 1)])


def test_explain_finds_the_paths_of_highest_attention(run, data, cli):
    graph, weights = loaded(data)[0], stored_state(run)["edge_weights"].tolist()
    edges, items, user = plain.edges_of(graph), vocabulary(data, "item"), vocabulary(data, "user").index("3") + 1
    triples = {tuple(line.split()) for line in (data.parent / "raw/kg_final.txt").read_text().splitlines()}
    picks = {
        (line.split()[0], i)
        for line in (data.parent / "raw/train.txt").read_text().splitlines()
        for i in line.split()[1:]
    }
    [found] = rec_dist.recommend(run, user=3, top=25, explain=True)
    for item, paths in zip(found.items, found.paths, strict=True):
        ends = graph.user_nodes[user], graph.item_nodes[items.index(item) + 1]
        expected = sorted(plain.path_weights(edges, weights, *ends, 3), reverse=True)[:3]
        assert [path.attention for path in paths] == pytest.approx(expected)
        for path in paths:
            assert (path.edges[-1].kind, path.edges[-1].id) == ("item", item)
            for head, edge in zip(["3", *(edge.id for edge in path.edges)], path.edges, strict=False):
                first, second = (edge.id, head) if edge.reversed else (head, edge.id)
                assert (first, second) in picks if edge.relation is None else (first, edge.relation, second) in triples
    assert sum(map(len, found.paths)) > 25
    status, out, _ = cli("recommend", run, "--user", 3, "--explain")
    assert (status, "user 3 -[interaction]-> item " in out) == (0, True)
    printed = json.loads(cli("recommend", run, "--user", 3, "--top", 25, "--explain", "--json")[1])
    assert [len(paths) for paths in printed["paths"]] == [len(paths) for paths in found.paths]


def test_a_node_of_several_items_goes_by_its_entity(tmp_path):
    files = {
        "picks": "user,item\nu,a\nv,b\nv,c\nw,d\n",
        "triples": "h,r,t\nE,is,F\n",
        "links": "item,entity\na,E\nb,E\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    tables = {name: tmp_path / f"{name}.csv" for name in ("triples", "links")}
    rec_dist.prepare("kgat", tmp_path / "picks.csv", tmp_path / "data", ratios="1,0,0", **tables)
    rec_dist.train(tmp_path / "data", "kgat", tmp_path / "run", epochs=1, **ALONE)
    [found] = rec_dist.recommend(tmp_path / "run", user="u", explain=True)
    [path] = found.paths[found.items.index("c")]
    assert [(edge.kind, edge.id) for edge in path.edges] == [("entity", "E"), ("user", "v"), ("item", "c")]


def test_a_moved_run_recommends_without_its_data(run, data, tmp_path):
    rec_dist.train(shutil.copytree(data, tmp_path / "data"), "bpr-mf", tmp_path / "run", epochs=1)
    shutil.rmtree(tmp_path / "data")
    assert len(rec_dist.recommend((tmp_path / "run").rename(tmp_path / "moved"), user=3)[0].items) == 10
    with pytest.raises(UserError, match="--explain follows KGAT"):
        rec_dist.recommend(tmp_path / "moved", user=3, explain=True)
    with pytest.raises(UserError, match="give --user"):
        rec_dist.recommend(run, history=[1, 2])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("deepfm", {}, "only they"),
        ("comirec-sa", {}, "only they"),
        ("kgat", {"fanout": [2, 2, 2]}, "one for each of the 2 layers"),
        ("kgat", {"fanout": 2, "propagation": "full"}, "fanout has no effect"),
        ("kgat", {"bpr_mf_epochs": 0, "start_from_bpr_mf": False}, "start_from_bpr_mf has no effect"),
        ("kgat", {"bpr_mf": {"dim": 8}}, "bpr_mf: it takes dim from"),
        ("kgat", {"bpr_mf": {"learning_rate": 0.1}}, "bpr_mf: setting learning_rate has no effect"),
        ("kgat", {"max_history": 5}, "max_history has no effect"),
        ("bpr-mf", {"learning_rate": 0.1}, "learning_rate has no effect"),
    ],
)
def test_settings_that_make_no_sense(data, tmp_path, model, settings, message):
    with pytest.raises(UserError, match=message):
        rec_dist.train(data, model, tmp_path / "run", **settings)


@pytest.mark.parametrize("propagation", [{}, {"propagation": "sampled"}], ids=str)
def test_whole_runs_agree(pool, tmp_path, propagation):
    write_synthetic_graph(tmp_path / "raw", 0.01)
    rec_dist.prepare("kgat", tmp_path / "raw", tmp_path / "data")
    settings = {"dim": 23, "layers": [16, 8], "dropout": 0.0, "epochs": 4, "bpr_mf_epochs": 20} | propagation
    recalls = []
    for workers, placement in [(1, "local"), (2, "planner"), (3, "column_wise")]:
        pool.train(
            make_job(tmp_path / "data", "kgat", workers, **settings, **PLACEMENTS[placement]), tmp_path / placement
        )
        metrics = rec_dist.evaluate(tmp_path / placement)
        recalls.append(metrics["recall@20"])
    assert min(recalls) > 1.2 * metrics.popularity["recall@20"]
    assert max(recalls) - min(recalls) <= 0.002


def test_bench_times_each_phase(data):
    result = rec_dist.bench("kgat", data=data, seconds=0.1, **SMALL)
    assert len(result.step_seconds) == 2
    assert result.slowest_rows_per_s / 2 < 256 / sum(result.step_seconds) < result.fastest_rows_per_s * 2


def test_lastfm(real, tmp_path):
    rec_dist.prepare("kgat", real / "lastfm", tmp_path / "data")
    rec_dist.train(tmp_path / "data", "kgat", tmp_path / "run", epochs=30)
    metrics = rec_dist.evaluate(tmp_path / "run")
    assert metrics.popularity["recall@20"] == pytest.approx(0.186, abs=0.005)
    assert min(metrics["recall@20"], metrics.bpr_mf["recall@20"]) > 0.33
