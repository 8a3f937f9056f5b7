import json
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from rank_pool import make_job

import rec_dist
from rec_dist.core.schema import Schema
from rec_dist.core.stages import STAGES
from rec_dist.data.workloads import Shape, write_workload
from rec_dist.embeddings.places import Places
from rec_dist.engine.bench import bench
from rec_dist.engine.products import flops_of
from rec_dist.engine.sweeps import Scaling, Sweep, batch_sizes_for
from rec_dist.layers.matmul import Linear
from rec_dist.tasks.ctr import CtrTask

TINY = ["--shape=rows=2048", "--shape=fields=3", "--seconds=0.05"]


@pytest.fixture(scope="module")
def result(data):
    return rec_dist.bench("deepfm", data=data, seconds=0.05, hidden=[32], batch_size=100, device="cpu")


@pytest.mark.parametrize(
    ("stage", "owner", "method"),
    [
        ("reading", CtrTask, "batch"),
        ("look-up", Places, "read"),
        ("dense", CtrTask, "losses"),
        ("update", Places, "groups"),
    ],
)
def test_a_delay_shows_in_its_own_stage(data, monkeypatch, stage, owner, method):
    prompt = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: time.sleep(0.04) or prompt(*arguments))
    seconds = rec_dist.bench("lr", data=data, seconds=0, device="cpu").stage_seconds
    assert seconds[stage] >= 0.04
    assert max(seconds, key=seconds.get) == stage


def test_the_products_are_those_of_the_mlp(result):
    rows, weights = 100, 39 * 16 * 32 + 32
    assert result.product_gflops * 1e9 / result.rows_per_s == pytest.approx(3 * 2 * weights, rel=1 / rows)
    assert result.product_share == result.product_gflops / result.machine_gflops
    assert result.peak_gpu_memory_mb is None


def test_products_count_alike_in_every_library():
    layer, x = Linear(300, 200), torch.ones(512, 300, requires_grad=True)  # large enough for oneDNN
    assert flops_of(lambda: layer(x).sum().backward()) == 3 * 2 * 512 * 300 * 200


def test_two_workers_spend_time_in_every_stage_and_count_all_products(pool, data, result):
    job = make_job(data, "deepfm", 2, hidden=[32], batch_size=100, sharding="table_wise")
    ours, theirs = pool.run(2, partial(bench, job, 0.05))
    assert min(ours.stage_seconds[stage] for stage in STAGES) > 0
    assert ours == theirs
    assert ours.product_gflops / ours.rows_per_s == pytest.approx(result.product_gflops / result.rows_per_s)


def test_scaling_compares_each_job_with_its_own_base(result):
    assert batch_sizes_for(6, 2, [100, 300]) == [100, 300, 900]
    rates = {(2, 100): 10, (2, 300): 20, (6, 100): 15, (6, 300): 24, (6, 900): 54}
    sweep = Sweep.of(
        [replace(result, workers=n, batch_size=size, rows_per_s=rate) for (n, size), rate in rates.items()]
    )
    expected = [("strong", 100, 0.5), ("weak", 100, 0.8), ("strong", 300, 0.4), ("weak", 300, 0.9)]
    assert sweep.scaling == [Scaling(kind, size, 6, efficiency) for kind, size, efficiency in expected]


def test_a_sweep_of_batch_sizes(cli):
    swept = json.loads(cli("bench", "--model=fm", *TINY, "--batch-sizes=512,64", "--json")[1])
    assert [(job["batch_size"], job["product_share"]) for job in swept["results"]] == [(64, None), (512, None)]
    assert len(cli("bench", "--model=fm", *TINY, "--batch-sizes=512,64")[1].splitlines()) == 3


def test_a_trace_names_the_stages_and_replaces_no_file(cli, tmp_path):
    words = ["bench", "--model=deepfm", *TINY, "--trace", tmp_path / "trace.json"]
    status, out, _ = cli(*words)
    assert status == 0
    assert all(word in out for word in ("rows/s", "GFLOP/s", *STAGES))
    names = {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert names >= {*STAGES, "aten::relu_"}
    assert "exists already" in cli(*words)[2]


def test_shapes_alter_the_workload(tmp_path):
    write_workload("criteo", tmp_path / "a", shape=Shape(fields=100, multi_valued=2, rows=4000, ids="uniform"))
    schema, table = Schema.load(tmp_path / "a"), pq.read_table(tmp_path / "a" / "train")
    assert [field.multi for field in schema.fields] == [False] * 98 + [True] * 2
    assert (len(table), sum(table["label"].to_pylist())) == (schema.splits["train"].rows, schema.splits["train"].clicks)
    largest = max(schema.fields[:98], key=lambda field: field.size)
    assert np.mean(table[largest.name]) == pytest.approx(largest.size / 2, rel=0.05)
    write_workload("amazon", tmp_path / "b", shape=Shape(history=1000, rows=4000))
    lengths = list(map(len, pq.read_table(tmp_path / "b" / "train")["history"].to_pylist()))
    assert (max(lengths), np.median(lengths)) == (1000, pytest.approx(10 * np.exp(1.6), rel=0.1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--shape=history=5"], "--shape history has no effect on the workload criteo"),
        (["--workload=amazon", "--shape=fields=5"], "--shape fields has no effect"),
        (["--shape=feilds=5"], "did you mean 'fields'"),
        (["--shape=fields"], "--shape fields: expected KEY=VALUE"),
        (["--shape=multi_valued=40"], "only 39 fields"),
        (["--shape=rows=99", "--data=x"], "choose one"),
        (["--workers=1,0"], "--workers 1,0: expected whole numbers"),
        (["--batch-sizes=8,x"], "--batch-sizes 8,x: expected whole numbers"),
        (["--batch-sizes=8", "--set=batch_size=4"], "no effect with --batch-sizes"),
        (["--workers=1,2", "--trace=x"], "a sweep has several"),
    ],
)
def test_refusals(cli, words, message):
    status, _, error = cli("bench", "--model=fm", *words)
    assert status == 2
    assert message in error
