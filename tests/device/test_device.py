"""Training steps on a device: on a GPU where there is one, and anywhere on torch's meta device, which has no values.

It needs no TorchRec, Ray or conftest.py: pytest --noconftest tests/device
"""

from contextlib import nullcontext
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import rec_dist
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.core.transfers import on_device, on_host
from rec_dist.data.workloads import Shape, write_planted_clicks, write_workload
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.optimizers import DenseOptimizer
from rec_dist.engine.settings import Recipe
from rec_dist.layers import quadratic

CPU, META, GPU = torch.device("cpu"), torch.device("meta"), torch.device("cuda", 0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_numba = pytest.mark.skipif(not find_spec("numba"), reason="histories, pairs, graphs and CPU tables need numba")

SMALL = {"hidden": [8]}
PLAIN = [
    *((model, {}) for model in ("lr", "fm", "ffm", "autoint")),
    *((model, SMALL) for model in ("deepfm", "nfm", "dcn", "dcnv2", "xdeepfm")),
    ("deepfm", SMALL | {"batch_norm": True, "l2": 0.1, "table_optimizer": "rowwise_adagrad"}),
    ("deepfm", SMALL | {"table_optimizer": "adam"}),
    ("deepfm", SMALL | {"table_optimizer": "dense", "clip_norm": 1}),
]
WITH_NUMBA = [
    ("poly2", {"pair_buckets": 999}, "lists"),
    ("din", {"batch_aware_l2": 0.1, "attention_activation": "dice"}, "histories"),
    ("dien", {}, "histories"),
    ("comirec-sa", {"dim": 8}, "sequences"),
    ("comirec-dr", {"dim": 8}, "sequences"),
    ("bpr-mf", {}, "graph"),
    ("kgat", {"dropout": 0, "kg_batch_size": 64}, "graph"),
    ("kgat", {"dropout": 0, "propagation": "sampled"}, "graph"),
]
CASES = [
    *(pytest.param(model, settings, "lists", id=model) for model, settings in PLAIN),
    *(pytest.param(*case, id=case[0], marks=needs_numba) for case in WITH_NUMBA),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("device")
    write_workload("criteo", root / "lists", shape=Shape(fields=4, multi_valued=2, rows=512))
    (root / "histories").mkdir()
    write_planted_clicks(root / "histories", 4096)
    write_workload("amazon", root / "sequences", as_sequences=True, shape=Shape(rows=64))
    if find_spec("numba"):
        from rec_dist.preparation.graphs.synthetic import write_synthetic_graph

        write_synthetic_graph(root / "raw", scale=0.003)
        rec_dist.prepare("kgat", root / "raw", root / "graph")
    return root


def learner_on(device, data, model, settings):
    values = settings | {"batch_size": 64, "precision": "fp32", "device": "cuda" if device == GPU else "cpu"}
    learner = Learner(Job.resolve(data, Schema.load(data), Recipe.parse(model, values), 1), Ranks(device=device))
    learner.network.embeddings.initialise(0)
    return learner


def some_steps(learner):
    """The first two of each phase."""
    firsts = np.cumsum([0, *getattr(learner.reader, "phase_steps", [0])[:-1]]).tolist()
    return [loss for first in firsts for loss in learner.steps(first, first + 2)]


class NoBlockingCopies(TorchFunctionMode):
    """These make a GPU's host wait. Whatever asks for a value, or for a shape that depends on one, fails by itself."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        from_host = name in ("tensor", "new_tensor") or (name == "to" and args[0].is_cpu)
        assert not (from_host and result.is_meta) or (kwargs or {}).get("non_blocking"), f"{name} blocks"
        return result


@pytest.mark.parametrize(("model", "settings", "data"), CASES)
def test_a_step_needs_no_value_from_the_device(folders, monkeypatch, model, settings, data):
    # Autocast and the fused optimizers do not know the meta device.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(DenseOptimizer, "step", lambda self: None)
    monkeypatch.setitem(quadratic._SLICE_BYTES, "meta", quadratic._SLICE_BYTES["cuda"])
    learner = learner_on(META, folders / data, model, settings)
    task = learner.network.task
    if model == "kgat":  # read back once an epoch
        task.edge_weights, task.refreshes = torch.ones(len(task.edge_weights)), False
    if model == "din":  # counted once a run
        task._sample_counts = torch.ones(sum(task.tables.listed.values()), device=META)
    with NoBlockingCopies():
        assert all(loss.is_meta for loss in some_steps(learner))


@pytest.mark.parametrize("device", [META, pytest.param(GPU, marks=needs_gpu)], ids=str)
def test_the_host_keeps_what_it_sent(device):
    array = np.arange(12).reshape(3, 4).T
    assert on_host(on_device(array, device)[2]).tolist() == array[2].tolist()


@needs_gpu
@pytest.mark.parametrize(("model", "settings", "data"), CASES)
def test_a_step_never_waits_for_the_gpu(folders, model, settings, data):
    learner = learner_on(GPU, folders / data, model, settings)
    learner.network.task.refreshes = False
    some_steps(learner)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = some_steps(learner)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@needs_gpu
@needs_numba
@pytest.mark.parametrize(("model", "settings", "data"), CASES)
def test_the_gpu_takes_the_steps_that_the_cpu_takes(folders, model, settings, data):
    def outcome(device):
        learner = learner_on(device, folders / data, model, settings | {"optimizer": "sgd", "learning_rate": 0.1})
        return some_steps(learner), learner.network.embeddings.values, learner.network.task.state_dict()

    torch.testing.assert_close(outcome(GPU), outcome(CPU), check_device=False, rtol=1e-3, atol=1e-4)


@needs_gpu
@needs_numba
def test_a_run_in_bf16_learns_what_one_in_fp32_does(folders, tmp_path):
    def auc(precision):
        settings = {"batch_size": 128, "epochs": 2, "table_learning_rate": 0.1, "precision": precision}
        return rec_dist.train(
            folders / "histories", "deepfm", tmp_path / precision, workers=1, **settings
        ).validation.auc

    pytest.importorskip("tensorboardX")
    assert 0.7 < auc("bf16") == pytest.approx(auc("fp32"), abs=0.005)


@needs_gpu
def test_bench_accounts_for_the_gpus_time_and_memory(folders):
    result = rec_dist.bench("deepfm", data=folders / "lists", seconds=1, workers=1, batch_size=1024)
    assert (result.device, result.precision) == ("cuda", "bf16" if torch.cuda.is_bf16_supported(False) else "fp32")
    assert 0.5 < sum(result.stage_seconds.values()) / result.step_seconds[0] < 2
    assert result.peak_gpu_memory_mb > 4 * 2 * 400 * 400 / 1e6
    assert 0 < result.product_share < 1
