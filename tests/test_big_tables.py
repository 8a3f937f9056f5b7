"""Plans, the memory that they foretell, and the trials of `rec-dist check`."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from rank_pool import make_job
from samples import write_data

import rec_dist
from rec_dist.core.hardware import Hardware
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Field
from rec_dist.core.settings import read_config
from rec_dist.data.workloads import WORKLOADS, write_planted_clicks, write_workload
from rec_dist.embeddings import torch_kernels
from rec_dist.embeddings.collection import Exchange
from rec_dist.embeddings.traffic import exchanged_bytes
from rec_dist.engine import trials
from rec_dist.engine.learner import Learner
from rec_dist.engine.network import task_of
from rec_dist.engine.room import tables_of, training_plan
from rec_dist.engine.runs import Run
from rec_dist.engine.trials import Prepared, prepare_trials, read_outcomes, run_trials
from rec_dist.models import MODELS
from rec_dist.models.base import CtrModel

GPUS = Hardware(gpus=2, gpu_bytes=10**10, host_bytes=10**10)


def with_sizes(folder, *sizes):
    fields = [Field(name=f"F{n}", kind="category", size=size, hashed=True) for n, size in enumerate(sizes)]
    return write_data(folder / "data", [64], fields=fields)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    write_planted_clicks(folder, 512)
    return folder


def test_the_trials_pass_on_cpu_ranks(pool, tmp_path):
    every = prepare_trials(tmp_path, "cpu", 2, Hardware())
    runnable = [trial for trial in every if isinstance(trial, Prepared)]
    pool.run(2, partial(run_trials, runnable, tmp_path))
    assert [outcome.status for outcome in read_outcomes(tmp_path, len(runnable))] == ["passed"] * 14
    assert [outcome.name for outcome in every if outcome not in runnable] == [
        "precision=bf16", "sharding=table_row_wise", "table_optimizer=adam", "table_memory=host",
    ]  # fmt: skip


def summed(parts, group):
    """gloo's reduce-scatter never finishes, and its all-gather takes no uneven parts. These stand in for NCCL's."""
    whole = torch.cat([part.flatten() for part in parts])
    work = dist.all_reduce(whole, group=group, async_op=True)
    work.wait()
    return whole.split([part.numel() for part in parts]), work


def reduce_scatter(output, parts, group, **_):
    totals, work = summed(parts if isinstance(parts, list) else parts.chunk(group.size()), group)
    output.copy_(totals[group.rank()].view_as(output))
    return work


def all_gather(outputs, own, group=None, **_):
    parts = [own if rank == dist.get_rank(group) else torch.zeros_like(part) for rank, part in enumerate(outputs)]
    totals, work = summed(parts, group)
    for output, total in zip(outputs, totals, strict=True):
        output.copy_(total.view_as(output))
    return work


def as_on_gpus(runnable, folder, ranks, report):
    with (
        patch("rec_dist.embeddings.sharded.kernels_for", lambda _: torch_kernels),
        patch("rec_dist.embeddings.places.kernels_for", lambda _: torch_kernels),
        patch.multiple(
            dist, reduce_scatter=reduce_scatter, reduce_scatter_tensor=reduce_scatter, all_gather=all_gather
        ),
        patch.multiple("torchrec.distributed.comm", _INTRA_PG=None, _CROSS_PG=None),
    ):
        run_trials(runnable, folder, ranks, report)


def test_plans_for_gpus_give_the_right_weights_on_cpu_ranks(pool, tmp_path):
    """The plan, TorchRec's exchange and our kernels are those for GPUs. FBGEMM's kernels and cache are not."""
    names = ["worker count: one step of din", "sharding=column_wise", "sharding=table_row_wise", "table_memory=host"]
    runnable = [
        replace(trial, jobs=[replace(job, device="cpu") for job in trial.jobs])
        for trial in prepare_trials(tmp_path, "cuda", 2, GPUS)
        if isinstance(trial, Prepared) and trial.trial.name in names
    ]
    assert all(slab.cached for slab in training_plan(runnable[-1].jobs[0]).slabs)
    pool.run(2, partial(as_on_gpus, runnable, tmp_path))
    assert {o.name: o.status for o in read_outcomes(tmp_path, 4)} == dict.fromkeys(names, "passed")


def test_check_fails_on_frozen_tables_and_on_a_crash(cli, monkeypatch):
    names = ["sharding=row_wise", "sharding=data_parallel", "table_precision=fp16", "table_memory=host"]
    chosen = [trial for trial in trials._trials() if trial.name in names]
    monkeypatch.setattr(trials, "_trials", lambda: chosen)
    monkeypatch.setattr(Exchange, "update", lambda *_: None)
    status, out, _ = cli("check", "--workers", 1, "--device", "cpu", "--json")
    found = {check["name"]: check["status"] for check in json.loads(out)["checks"]}
    assert (status, found) == (1, dict(zip(names, ["failed", "passed", "failed", "skipped"], strict=True)))

    monkeypatch.setattr(Exchange, "update", lambda *_: 1 / 0)
    status, out, _ = cli("check", "--workers", 1, "--device", "cpu")
    assert status == 1
    assert "failed   sharding=row_wise: ZeroDivisionError" in out
    assert "0 passed, 1 failed, 3 skipped" in out


def held_and_sent(job, ranks, report):
    """The bytes behind this rank's shards, those that it sends in a step, and the step's ids."""
    learner = Learner(job, ranks)
    embeddings, task, sent, exchange = learner.network.embeddings, learner.network.task, [], dist.all_to_all_single
    embeddings.initialise(0)
    storages = [t.untyped_storage() for shard in embeddings.shards() for t in (shard.values, *shard.states.values())]

    def counted(output, input, output_split_sizes=None, input_split_sizes=None, **options):
        if input.dtype != torch.int64:  # those are only the sizes of what follows
            own = input_split_sizes[ranks.rank] if input_split_sizes else len(input) // ranks.size
            sent.append((len(input) - own) * input.element_size())
        return exchange(output, input, output_split_sizes, input_split_sizes, **options)

    with patch.object(dist, "all_to_all_single", counted):
        list(learner.steps(0, 1))
    ids = task.tables.ids_by_table(task.batch(next(learner.reader.batches(0, 1))).ids)
    held = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    return held, sum(sent), {table: part.numpy() for table, part in ids.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {"sharding": "table_wise", "exchange_precision": "bf16"},
        {"sharding": "row_wise", "table_precision": "fp16"},
        {"sharding": "column_wise"},
        {"sharding": "row_wise", "table_optimizer": "rowwise_adagrad"},
    ],
    ids=str,
)
def test_a_plan_foretells_memory_and_traffic(pool, planted, settings):
    job = make_job(planted, "fm", 2, batch_size=512, **settings)
    plan = training_plan(job)
    held, sent, ids = zip(*pool.run(2, partial(held_and_sent, job)), strict=True)
    assert [memory.host for memory in plan.memory_by_rank()] == list(held)
    assert exchanged_bytes(plan, ids[0]) == pytest.approx(sent, rel=0.15)


def test_table_shapes_follow_from_the_schema(planted, retrievers, tmp_path):
    write_workload("amazon", tmp_path, as_sequences=True)
    cases = [(planted, name) for name in MODELS if issubclass(MODELS[name], CtrModel)]
    cases += [(planted, "dien"), (tmp_path, "comirec-sa"), (Path(Run.open(retrievers / "kgat").file.data), "kgat")]
    for data, model in cases:
        job = make_job(data, model)
        foreseen, real = tables_of(job), task_of(job, Ranks()).tables
        assert (foreseen.single, foreseen.listed, foreseen.dim) == (real.single, real.listed, real.dim)


@pytest.mark.parametrize(
    ("sizes", "shardings"),
    [
        ((5_000_000, 5_000_000, 9), ["table_wise", "table_wise", "data_parallel"]),
        ((10_000_000, 1000, 9), ["row_wise", "table_wise", "data_parallel"]),
        ((4_000_000,) * 3, None),
    ],
)
def test_rows_are_divided_only_where_they_must_be(tmp_path, sizes, shardings):
    """A row of 20 padded numbers takes 160 bytes with Adagrad, and a worker has 1 GB for them."""
    result = rec_dist.plan(with_sizes(tmp_path, *sizes), "fm", workers=2, host_memory=2.8, device="cpu")
    found = [table.sharding for table in result.tables]
    assert found == shardings if shardings else "row_wise" in found
    assert all(worker.memory.host <= 10**9 for worker in result.workers)
    assert sum(worker.memory.host for worker in result.workers) == pytest.approx(160 * sum(sizes), rel=1e-4)


@pytest.mark.parametrize(
    ("sizes", "options", "sharding"),
    [
        ((50_000, 9), {}, "column_wise"),
        ((50_000, 50_000), {}, "table_wise"),
        ((50_000, 9), {"dim": 32}, "table_wise"),
        ((50_000, 9), {"table_optimizer": "rowwise_adagrad"}, "table_wise"),
        ((50_000, 9), {"device": "auto", "gpu_memory": 10}, "table_wise"),
    ],
)
def test_cpu_ranks_share_a_lone_wide_table(tmp_path, sizes, options, sharding):
    result = rec_dist.plan(with_sizes(tmp_path, *sizes), "fm", workers=2, **{"device": "cpu", "dim": 64} | options)
    assert result.tables[0].sharding == sharding


def test_host_memory_is_the_last_resort(tmp_path):
    plan = partial(rec_dist.plan, with_sizes(tmp_path, 100_000_000), "fm", workers=2, host_memory=100)
    assert plan(gpu_memory=10).tables[0].memory.host == 0
    spilled = plan(gpu_memory=5).tables[0].memory
    assert (spilled.host, spilled.gpu) == (16 * 10**9, 100_000_000 * (4 + (80 + 16) / 5))
    with pytest.raises(rec_dist.UserError, match=r"16\.0 GB of GPU memory.*4\.2 GB.*table_memory=host"):
        plan(gpu_memory=5, table_memory="gpu")
    with pytest.raises(rec_dist.UserError, match=r"The largest, F0, takes 16\.0 GB.*row_wise"):
        plan(gpu_memory=10, table_memory="gpu", sharding="table_wise")


@pytest.mark.parametrize("workers", [1, 2])
def test_train_refuses_tables_that_do_not_fit(cli, tmp_path, workers):
    data = with_sizes(tmp_path, 2_000_000_000)
    words = [data, "--model", "fm", "--workers", workers, "--set", "dim=1000", "--set", "device=cpu"]
    with patch("rec_dist.api.training.launch", side_effect=AssertionError):
        status, _, error = cli("train", *words, "--out", tmp_path / "run")
    assert status == 2
    assert re.search(r"do not fit.* 16,0\d\d\.0 GB of host memory", error)
    assert not (tmp_path / "run").exists()
    status, out, _ = cli("plan", *words, "--json")
    assert (status, json.loads(out)) == (2, {"fits": False, "reason": error.removeprefix("error: ").strip()})


def test_the_terabyte_workload_fits_eight_large_gpus(cli):
    words = ["plan", "--workload", "criteo-1tb", "--model", "dcnv2", "--workers", 8, "--gpu-memory", 80, "--json"]
    result = json.loads(cli(*words, "--config", "criteo-1tb")[1])
    assert (result["fits"], result["batch_size"], result["width"]) == (True, 65_536, 129)
    held = [worker["memory"]["gpu"] for worker in result["workers"]]
    assert max(held) < 68e9
    assert sum(held) == pytest.approx(sum(WORKLOADS["criteo-1tb"]) * 132 * 8, rel=0.01)


def test_plan_prints_local_tables(cli, tmp_path):
    status, out, _ = cli("plan", with_sizes(tmp_path, 1_000_000), "--model", "fm", "--set", "device=cpu")
    assert status == 0
    assert re.search(r"F0 +1,000,000 +local +0 +136\.0 MB", out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table_memory": "host"}, "no effect without GPUs"),
        ({"exchange_precision": "fp16"}, "no effect on one worker"),
        ({"table_precision": "fp16", "backend": "local"}, "does not shard"),
        ({"table_precision": "fp16", "sharding": "data_parallel"}, "no effect on data_parallel"),
        ({"device": "auto", "gpu_memory": 8, "table_memory": "gpu", "cache_share": 0.5}, "no effect with table_memory"),
        ({"gpu_memory": 8}, "no effect with device=cpu"),
        ({"host_memory": float("nan")}, "above 0"),
        ({"workload": "criteo"}, "either"),
        ({"workers": 0}, "at least one"),
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(planted, options, message):
    with pytest.raises(rec_dist.UserError, match=message):
        rec_dist.plan(planted, "fm", **{"device": "cpu"} | options)


def test_the_configs_for_full_size_data_run(raw, planted, tmp_path):
    lines = raw.read_text().splitlines(keepends=True)
    for day in (0, 22, 23):
        (tmp_path / f"day_{day}").write_text("".join(lines[day * 100 : day * 100 + 100]))
    days = sorted(tmp_path.glob("day_*"))
    schema = rec_dist.prepare("criteo", days, tmp_path / "data", config="criteo-1tb-prepare")
    assert [split.rows for split in schema.splits.values()] == [100] * 3
    for data, model, name in [
        (tmp_path / "data", "dcnv2", "criteo-1tb"),
        (tmp_path / "data", "deepfm", "criteo-kaggle"),
        (planted, "din", "books-din"),
    ]:
        result = rec_dist.plan(data, model, workers=2, gpu_memory=80, config=name)
        assert result.batch_size == read_config(name)["batch_size"]
