"""Odd but legal graphs, and scores that tie."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from rank_pool import PLACEMENTS, make_job
from samples import stored_state

import rec_dist
from rec_dist import UserError
from rec_dist.tasks.catalogue import Catalogue, own_items

FILES = {
    "train": "0 0 1 2\n1 1 2 3\n2 2 4 5\n",
    "valid": "0 4\n",
    "test": "0 3\n1 4\n2 0\n",
    "kg_final": "0 0 10\n1 0 10\n2 1 11\n3 1 11\n4 0 12\n5 0 12\n",
}
BRIEFLY = {"epochs": 1, "bpr_mf_epochs": 1, "dim": 11}


@pytest.fixture
def prepared(tmp_path):
    def call(**files):
        for name, text in (FILES | files).items():
            (tmp_path / f"{name}.txt").write_text(text)
        rec_dist.prepare("kgat", tmp_path / "*.txt", tmp_path / "data")
        return tmp_path / "data"

    return call


def retrieved(users, items, seen, count, ranks, report):
    catalogue = Catalogue(items[own_items(len(items), ranks) - 1], len(items), None, ranks)
    return catalogue.retrieve(users[:, None], count, seen=pa.array(seen))[0].tolist()


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("items", "count"), [(40, 16), (900, 5), (900, 100)])
def test_ties_go_to_the_lower_id(pool, workers, items, count):
    """Small whole numbers make exact scores of either sign, and many equal ones. User 0 scores all alike."""
    rng = np.random.default_rng(0)
    users, vectors = (torch.tensor(rng.integers(-3, 4, (rows, 2)), dtype=torch.float32) for rows in (30, items))
    users[0], vectors[:, 0], seen = 0, vectors[:, 0] + 4, rng.integers(1, items + 1, (30, 6)).tolist()
    expected = [
        sorted(sorted(set(range(1, items + 1)) - set(own)), key=lambda item: -scores[item - 1])[:count]
        for scores, own in zip((users @ vectors.T).tolist(), seen, strict=True)
    ]
    assert pool.run(workers, partial(retrieved, users, vectors, seen, count)) == [expected] * workers


def test_a_user_without_training_items_is_a_miss_but_not_for_popularity(prepared, tmp_path):
    rec_dist.train(prepared(test="7 2\n"), "kgat", tmp_path / "run", **BRIEFLY)
    metrics = rec_dist.evaluate(tmp_path / "run")
    assert (metrics.rows, metrics["hit@100"], metrics.bpr_mf["hit@100"], metrics.popularity["ndcg@20"]) == (1, 0, 0, 1)


def test_users_with_every_item_or_only_repeats_are_not_evaluated(prepared, tmp_path):
    data = prepared(train=FILES["train"] + "3 0 1 2 3 4 5\n", test="0 1 2\n1 3 0\n3 1\n")
    rec_dist.train(data, "kgat", tmp_path / "run", **BRIEFLY)
    metrics = rec_dist.evaluate(tmp_path / "run")
    assert (metrics.rows, metrics["recall@20"], metrics.popularity["ndcg@20"]) == (1, 1, 1)
    assert rec_dist.recommend(tmp_path / "run", user=3)[0].items == []


def test_validation_that_only_repeats_training_is_refused_at_once(prepared):
    with pytest.raises(UserError, match="every validation interaction is in training too"):
        prepared(valid="0 0 1\n2 5\n")


def test_a_hub_of_self_loops_leaves_a_worker_without_nodes(prepared, pool, tmp_path):
    loops = "".join(f"0 {relation} 0\n" for relation in range(400))
    data = prepared(train="0 0\n1 1\n", valid="1 0\n", test="0 1\n", kg_final=loops)
    settings = BRIEFLY | {"dropout": 0.0, "epochs": 2, "relation_dim": 4, "batch_size": 8, "kg_batch_size": 1024}
    pool.train(make_job(data, "kgat", **settings), tmp_path / "one")
    pool.train(make_job(data, "kgat", 3, **settings, **PLACEMENTS["local"]), tmp_path / "three")
    torch.testing.assert_close(stored_state(tmp_path / "three"), stored_state(tmp_path / "one"), atol=1e-4, rtol=1e-4)


def test_init_std_holds_when_starting_from_bpr_mf(prepared, tmp_path):
    rec_dist.train(prepared(), "kgat", tmp_path / "run", **BRIEFLY, init_std=5)
    assert stored_state(tmp_path / "run")["table/node"].std() == pytest.approx(5, rel=0.25)


def test_an_item_may_hold_any_mark(tmp_path):
    (tmp_path / "plays.csv").write_text("user,item\nann,AC|DC\nbob,Abba\n")
    (tmp_path / "facts.csv").write_text("head,relation,tail\nAC|DC,genre,rock\n")
    prepare = partial(rec_dist.prepare, "kgat", tmp_path / "plays.csv", triples=tmp_path / "facts.csv")
    prepare(tmp_path / "data")
    rec_dist.train(tmp_path / "data", "kgat", tmp_path / "run", **BRIEFLY)
    assert rec_dist.recommend(tmp_path / "run", user="bob")[0].items == ["AC|DC"]
    with pytest.raises(UserError, match="separator has no effect"):
        prepare(tmp_path / "other", separator=";")
