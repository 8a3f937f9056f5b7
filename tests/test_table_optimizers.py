"""Each optimizer, on given gradients, equals its formula on every back end, state included."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from rank_pool import PLACEMENTS, make_job
from samples import LISTS, initial_weights, write_data

from rec_dist.core.batch import Ids, Rows
from rec_dist.embeddings import cpu_kernels, torch_kernels
from rec_dist.embeddings.rules import TableOptimizer
from rec_dist.engine.network import Network
from rec_dist.engine.optimizers import DenseOptimizer

RULES = ["sgd", "adagrad", "rowwise_adagrad", "adam"]
START, EPSILON = 0.25, 1e-3


class Plain:
    """One table under one rule, row by row, in float64."""

    def __init__(self, rule, values):
        self.rule, self.values, self.steps = rule, values.double().numpy().copy(), 0
        sums = np.full((len(values), 1) if rule == "rowwise_adagrad" else values.shape, START)
        self.states = {"sgd": {}, "adam": {"accumulators": 0 * sums, "momenta": 0 * sums}}.get(
            rule, {"accumulators": sums}
        )

    def step(self, ids, gradients, rate):
        self.steps += 1
        sums, momenta = self.states.get("accumulators"), self.states.get("momenta")
        for row in ids.unique().tolist():
            g = gradients[ids == row].double().sum(0).numpy()
            if self.rule == "adam" and g.any():
                momenta[row], sums[row] = 0.9 * momenta[row] + 0.1 * g, 0.999 * sums[row] + 0.001 * g**2
                g = momenta[row] / (1 - 0.9**self.steps) / (np.sqrt(sums[row] / (1 - 0.999**self.steps)) + EPSILON)
            elif self.rule.endswith("adagrad"):
                sums[row] += g**2 if self.rule == "adagrad" else np.mean(g**2)
                g = g / np.sqrt(sums[row])
            self.values[row] -= rate * g

    def check(self, values, states, first_row=0, first_column=0):
        cells = np.s_[first_row : first_row + len(values), first_column : first_column + values.shape[1]]
        np.testing.assert_allclose(values, self.values[cells], atol=2e-6)
        assert states.keys() == self.states.keys()
        for name, state in states.items():
            np.testing.assert_allclose(state, self.states[name][cells], rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("kernels", [cpu_kernels, torch_kernels], ids=["numba", "torch"])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("dim", "count", "sizes"),
    [
        (0, 5, [1, 7, 500]),
        (1, 1, [3, 4]),
        (6, 33, [1, 7, 500]),
        (16, 700, [1, 7, 500]),
        (0, 20_001, [300]),
        (0, 1, [3]),
        (6, 0, [9]),
    ],
    ids=str,
)
def test_kernels(kernels, rule, dim, count, sizes):
    torch.manual_seed(dim)
    offsets, values = torch.tensor([2, *sizes[:-1]]).cumsum(0), torch.randn(2 + sum(sizes), dim + 1)
    plain, optimizer = Plain(rule, values), TableOptimizer(rule, START, EPSILON)
    states = {name: torch.tensor(state).float() for name, state in plain.states.items()}
    for number in (1, 2, 3):
        ids = torch.stack([torch.randint(size, (count,), dtype=torch.int32) for size in sizes])
        ids[-1, :1] = sizes[-1] - 1
        rows = values[ids.T + offsets]
        torch.testing.assert_close(kernels.gather(values, offsets, ids), (rows[..., :-1], rows[..., -1]))
        gradients = torch.randint(-8, 9, rows.shape) / 64  # these add up exactly in any order
        plain.step((ids.T + offsets).flatten(), gradients.flatten(0, 1), 0.1)
        kernels.update(
            optimizer.step(0.1, number), values, states, offsets, ids, gradients[..., :-1], gradients[..., -1]
        )
        plain.check(values, states)


def test_kernels_leave_the_thread_count_alone():
    code = """if True:
        import torch
        from rec_dist.embeddings.cpu_kernels import gather
        torch.set_num_threads(1)
        gather(torch.zeros(1, 17), torch.tensor([0]), torch.zeros(1, 1, dtype=torch.int32))
        print(torch.get_num_threads())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def given_gradients(sizes, width):
    """Three steps of 12 ids and gradients for each table, and a learning rate."""
    generator = torch.Generator().manual_seed(0)
    for rate in (0.1, 0.1, 0.03):
        ids = torch.stack([torch.randint(size, (12,), generator=generator, dtype=torch.int32) for size in sizes])
        yield ids, torch.randn(len(sizes), 12, width, generator=generator), rate


def apply_given_gradients(job, ranks, report):
    embeddings = Network(job, ranks, TableOptimizer(job.recipe.train.table_optimizer, START, EPSILON)).embeddings
    embeddings.initialise(0)
    tables, singles = embeddings.tables, len(embeddings.tables.single)
    for *whole, rate in given_gradients(tables.sizes.values(), tables.width):
        ids, gradients = (part.chunk(ranks.size, dim=1)[ranks.rank].contiguous() for part in whole)
        lookup = embeddings.request(Ids(ids[:singles], ids[singles:].flatten(), (ids.shape[1],) * len(tables.listed)))
        embeddings.set_learning_rate(rate)
        lookup.rows()
        single, listed = gradients[:singles].transpose(0, 1), gradients[singles:].flatten(0, 1)
        lookup.update(Rows(single[..., :-1], single[..., -1], listed[..., :-1], listed[..., -1]))
    return [
        (
            s.table,
            s.values.numpy().copy(),
            {n: t.numpy().copy() for n, t in s.states.items()},
            s.first_row,
            s.first_column,
        )
        for s in embeddings.shards()
    ]


CASES = [
    (rule, dim, placement) for rule, dim in [("adagrad", 11), ("adagrad", 16), ("sgd", 6)] for placement in PLACEMENTS
]
CASES += [("rowwise_adagrad", 16, placement) for placement in ("local", "planner", "table_wise", "data_parallel")]
CASES += [(rule, 6, "row_wise") for rule in RULES[:3]] + [("adagrad", 1030, "row_wise")]
CASES += [("adam", 6, "local"), ("adagrad", 1030, "mixed")]


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize(("rule", "dim", "placement"), CASES)
def test_back_ends(pool, tmp_path, rule, dim, placement, workers):
    data = write_data(tmp_path, [5], fields=LISTS)
    weights = initial_weights(make_job(data, "fm", dim=dim))
    tables = {name[6:]: Plain(rule, tensor) for name, tensor in weights.items() if name.startswith("table/")}
    for ids, gradients, rate in given_gradients([len(table.values) for table in tables.values()], dim + 1):
        for table, *own in zip(tables.values(), ids, gradients, strict=True):
            table.step(*own, rate)

    job = make_job(
        data, "fm", workers, dim=dim, table_optimizer=rule, **PLACEMENTS.get(placement, {"sharding": placement})
    )
    shards = [shard for held in pool.run(workers, partial(apply_given_gradients, job)) for shard in held]
    for name, *shard in shards:
        tables[name].check(*shard)
    seen = {name: np.zeros(table.values.shape, bool) for name, table in tables.items()}
    for name, values, _, row, column in shards:
        seen[name][row : row + len(values), column : column + values.shape[1]] = True
    assert all(cells.all() for cells in seen.values())
    if dim == 11 and placement not in ("planner", "mixed", "row_wise"):
        assert len(shards) == len(tables) * (1 if placement == "table_wise" else workers)


@pytest.mark.parametrize(("rule", "theirs"), [("sgd", "SGD"), ("adagrad", "Adagrad"), ("adam", "Adam")])
def test_dense_optimizers_equal_torchs_classes(rule, theirs):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(5, 37), (1,), ()]]
    ours, plain = ([tensor.clone().requires_grad_() for tensor in start] for _ in range(2))
    optimizer = DenseOptimizer(rule, ours, EPSILON)
    expected = getattr(torch.optim, theirs)(plain, 0.1, **({} if rule == "sgd" else {"eps": EPSILON}))
    optimizer.learning_rate = 0.1
    for _ in range(3):
        for own, other in zip(ours, plain, strict=True):
            own.grad = other.grad = torch.randn_like(own)
        optimizer.step()
        expected.step()
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close([optimizer.state[own] for own in ours], [expected.state[other] for other in plain])
