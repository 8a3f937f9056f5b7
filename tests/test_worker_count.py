"""Workers change the speed, not the result."""

from functools import partial

import formulas
import numpy as np
import psutil
import pytest
import torch
from rank_pool import make_job
from samples import FIELDS, read_split, stored_state, weights_of, write_data

import rec_dist
from rec_dist.core.batch import Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import ADAGRAD_EPSILON, TableOptimizer, Tables
from rec_dist.embeddings.placement import Placement
from rec_dist.engine.network import Network
from rec_dist.preparation.synthetic import write_synthetic_criteo

VECTORS = {"dim": 11, "init_std": 0.3}  # with its weight a row is 12 wide, which three ranks can split
SHAPES = {
    "lr": {},
    "fm": VECTORS,
    "deepfm": VECTORS | {"hidden": [9, 5]},
    "xdeepfm": VECTORS | {"hidden": [9], "cin": [4, 3, 2]},
}
PLACEMENTS = {
    "local": {"backend": "local"},
    "planner": {"backend": "sharded"},
    "table_wise": {"sharding": "table_wise"},
    "column_wise": {"sharding": "column_wise"},
    "data_parallel": {"sharding": "data_parallel"},
    "mixed": {"sharding": "table_wise", "table_sharding": {"few": "data_parallel", "site.id": "column_wise"}},
}
every_placement = pytest.mark.parametrize("placement", PLACEMENTS)
every_count = pytest.mark.parametrize("workers", [1, 2, 3])


@pytest.fixture(scope="module")
def one_batch(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("one_batch"), [47, 3])


def initial_weights(data, model, **settings):
    network = Network(make_job(data, model, **settings), Ranks())
    network.embeddings.initialise(0)
    return weights_of(network)


def plain_sgd_step(data, model, weights):
    weights = {name: tensor.double().requires_grad_() for name, tensor in weights.items()}
    columns = {name: torch.tensor(column).double() for name, column in read_split(data, "train").to_pydict().items()}
    scores = formulas.logits(model, weights, FIELDS, columns).sigmoid()
    torch.nn.functional.binary_cross_entropy(scores, columns["label"]).backward()
    return {
        name: (w - (2.0 if name.startswith("table/") else 0.5) * w.grad).detach().float() for name, w in weights.items()
    }


SGD = {"optimizer": "sgd", "learning_rate": 0.5, "table_optimizer": "sgd", "table_learning_rate": 2.0}
ONE_STEP = SGD | {"batch_size": 64, "max_steps": 1, "precision": "fp32"}


@every_count
@every_placement
@pytest.mark.parametrize("model", SHAPES)
def test_one_sgd_step_equals_plain_torch(pool, one_batch, tmp_path, model, placement, workers):
    before = initial_weights(one_batch, model, **SHAPES[model])
    pool.train(
        make_job(one_batch, model, workers, **SHAPES[model], **ONE_STEP, **PLACEMENTS[placement]), tmp_path / "r"
    )
    after = stored_state(tmp_path / "r")
    torch.testing.assert_close(after, plain_sgd_step(one_batch, model, before), atol=1e-5, rtol=0)
    for name in before:
        assert (after[name] - before[name]).abs().max() > 1e-4, f"{name} did not move"


@every_placement
def test_fewer_rows_than_workers(pool, tmp_path, placement):
    data = write_data(tmp_path / "data", [2])
    before = initial_weights(data, "fm", **VECTORS)
    pool.train(
        make_job(data, "fm", 3, **VECTORS, **ONE_STEP | {"batch_size": 2}, **PLACEMENTS[placement]), tmp_path / "r"
    )
    torch.testing.assert_close(stored_state(tmp_path / "r"), plain_sgd_step(data, "fm", before), atol=1e-5, rtol=0)


def given_gradients(dim):
    """Three steps of ids [fields, 12], gradients [12, fields, dim + 1] and a learning rate."""
    generator = torch.Generator().manual_seed(0)
    sizes = [field.size for field in FIELDS if field.size]
    for rate in (0.1, 0.1, 0.03):
        ids = torch.stack([torch.randint(size, (12,), generator=generator, dtype=torch.int32) for size in sizes])
        yield ids, torch.randn(12, len(sizes), dim + 1, generator=generator), rate


def apply_given_gradients(job, rule, ranks, report):
    tables = Network(job, ranks, TableOptimizer(rule, 0.25)).embeddings
    tables.initialise(0)
    for ids, gradients, rate in given_gradients(tables.tables.dim):
        mine = gradients.chunk(ranks.size)[ranks.rank]
        lookup = tables.request(ids.chunk(ranks.size, dim=1)[ranks.rank].contiguous())
        tables.set_learning_rate(rate)
        lookup.rows()
        lookup.update(Rows(mine[..., :-1], mine[..., -1]))
    copy = lambda tensor: None if tensor is None else np.array(tensor.numpy())  # noqa: E731
    return [(s.table, s.first_column, copy(s.values), copy(s.accumulators)) for s in tables.shards()]


@every_count
@every_placement
@pytest.mark.parametrize(("rule", "dim"), [("adagrad", 11), ("adagrad", 16), ("sgd", 6)])
def test_table_optimizers_equal_torch_on_given_gradients(pool, one_batch, rule, dim, placement, workers):
    weights = initial_weights(one_batch, "fm", dim=dim)
    tables = {name[6:]: tensor.requires_grad_() for name, tensor in weights.items() if name.startswith("table/")}
    adagrad = partial(torch.optim.Adagrad, initial_accumulator_value=0.25, eps=ADAGRAD_EPSILON)
    optimizer = (adagrad if rule == "adagrad" else torch.optim.SGD)(tables.values())
    for ids, gradients, rate in given_gradients(dim):
        optimizer.zero_grad()
        torch.stack([table[column] for table, column in zip(tables.values(), ids, strict=True)], 1).backward(gradients)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    job = make_job(one_batch, "fm", workers, dim=dim, **PLACEMENTS[placement])
    shards = [shard for held in pool.run(workers, partial(apply_given_gradients, job, rule)) for shard in held]
    seen = set()
    for name, first, values, accumulators in shards:
        columns = range(first, first + values.shape[1])
        seen |= {(name, column) for column in columns}
        np.testing.assert_allclose(values, tables[name].detach()[:, columns], atol=1e-6)
        if rule == "adagrad":
            np.testing.assert_allclose(accumulators, optimizer.state[tables[name]]["sum"][:, columns], rtol=1e-5)
    assert len(seen) == len(tables) * (dim + 1)
    if dim == 11 and placement not in ("planner", "mixed"):
        assert len(shards) == len(tables) * (1 if placement == "table_wise" else workers)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    write_synthetic_criteo(folder / "rows.txt", 40_000)
    rec_dist.prepare("criteo", folder / "rows.txt", folder / "data", ratios="6,2,2")
    return folder / "data"


@pytest.mark.parametrize("model", SHAPES)
def test_whole_runs_agree(pool, planted, tmp_path, model):
    """Under the default optimizers, while the models are still learning fast and small differences show most."""
    shape = {"lr": {}, "fm": {}, "deepfm": {"hidden": [64, 64]}, "xdeepfm": {"hidden": [64, 64], "cin": [8, 8, 8]}}[
        model
    ]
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


def test_resume_in_mid_epoch_on_other_workers_and_shardings(pool, tmp_path):
    data = write_data(tmp_path / "data", [300, 3])
    settings = SHAPES["deepfm"] | {"batch_size": 32, "precision": "fp32"}
    pool.train(make_job(data, "deepfm", 1, max_steps=17, **settings), tmp_path / "whole")
    for steps, workers, placement in [(3, 2, "mixed"), (8, 3, "column_wise"), (12, 2, "table_wise"), (17, 1, "local")]:
        job = make_job(data, "deepfm", workers, max_steps=steps, **settings, **PLACEMENTS[placement])
        assert pool.train(job, tmp_path / "parts").steps == steps
    torch.testing.assert_close(stored_state(tmp_path / "parts"), stored_state(tmp_path / "whole"), atol=1e-5, rtol=0)


def test_the_plan_leaves_room_for_adagrad():
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

    from rec_dist.embeddings.planning import plan_tables

    rows = int(0.7 * psutil.virtual_memory().total / (4 * 128))
    plan = partial(
        plan_tables,
        Tables({"huge": rows}, 127, 0.01),
        Placement("table_wise", {}),
        EmbeddingBagCollectionSharder(),
        64,
        Ranks(),
    )
    assert len(plan(copies=1).shardings) == 1
    with pytest.raises(rec_dist.UserError, match="do not fit"):
        plan(copies=2)
