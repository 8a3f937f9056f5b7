"""Two Ray nodes that share nothing but an S3 server. See cluster.py."""

import inspect
import random
import shutil
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
import torch
from cluster import ADDRESS, UNSHARE, two_nodes
from processes import as_settings
from rank_pool import make_job
from s3_server import BUCKET, lacks, require_own_namespace
from samples import stored_state
from test_sequence_models import write_interactions

from rec_dist import predict, prepare, train, trust
from rec_dist.core.storage import files_under, locate, name_within, open_input
from rec_dist.models import deepfm

CTR, SEQUENCES = f"s3://{BUCKET}/ctr", f"s3://{BUCKET}/sequences"
SGD = {"optimizer": "sgd", "learning_rate": 0.05, "table_optimizer": "sgd", "table_learning_rate": 0.2}
DEEPFM = SGD | {"hidden": [16], "dropout": 0, "epochs": 6, "patience": 99, "batch_size": 128}
DIN = {"dim": 8, "hidden": [16], "epochs": 5, "patience": 99, "batch_size": 256, "sharding": "table_wise"}


@pytest.fixture(scope="module")
def cluster(raw, tmp_path_factory):
    require_own_namespace()
    if not shutil.which("nsenter") or subprocess.run([*UNSHARE, "true"]).returncode:
        lacks("cannot make the network, mount and process namespaces of two nodes")
    with two_nodes(tmp_path_factory.mktemp("store"), dashboard=True) as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.store.environment.items():
            patch.setenv(name, value)
        prepare("criteo", raw, CTR)
        yield cluster


@pytest.fixture
def out(request):
    return f"s3://{BUCKET}/{request.node.name}"


@pytest.fixture(scope="module")
def one_process(cluster, tmp_path_factory):
    run = tmp_path_factory.mktemp("one")
    return train(CTR, "deepfm", run, **DEEPFM).validation.auc, stored_state(run)


def assert_equal_to(one_process, result, run):
    auc, weights = one_process
    assert result["auc"] == pytest.approx(auc, abs=1e-4)
    torch.testing.assert_close(stored_state(run), weights, atol=1e-5, rtol=0)


def test_a_users_deepfm_ends_as_ours_in_one_process_though_its_driver_is_killed(cluster, one_process, out):
    (cluster.nodes[0].root / "tmp/mine.py").write_text(inspect.getsource(deepfm))  # which the other node cannot see
    job = cluster.train(
        CTR, "/tmp/mine.py:DeepFM", out, *as_settings(**DEEPFM | {"epochs": 100_000, "patience": 100_000})
    )
    job.wait_for("epoch 1.00: validation")
    assert [len(node.workers()) for node in cluster.nodes] == [1, 1]
    job.driver.kill()
    cluster.wait_until_idle(seconds=10)
    assert "on 2 cpu workers, sharded tables" in job.error

    job = cluster.train(CTR, "/tmp/mine.py:DeepFM", out, "--resume", *as_settings(**DEEPFM))
    result = job.result()
    trust(out)
    assert_equal_to(one_process, result, out)
    assert "resuming after step" in job.error

    secret = cluster.store.environment["AWS_SECRET_ACCESS_KEY"].encode()
    logs = [path for node in cluster.nodes for path in node.root.glob("tmp/ray/session_2*/**/*") if path.is_file()]
    assert len(logs) > 20
    assert not [path for path in [*logs, *files_under(locate(out))] if secret in path.read_bytes()]


def test_din_ends_with_the_same_weights_though_workers_are_killed_and_evicted(cluster, pool, out, tmp_path):
    data = tmp_path / "data"  # the pool's processes know nothing of the store
    write_interactions(tmp_path, 2000, 500, longest=9)(data, protocol="din")
    for file in files_under(data):
        (locate(SEQUENCES) / name_within(file, data)).write_bytes(file.read_bytes())
    job = cluster.train(SEQUENCES, "din", out, *as_settings(**DIN, checkpoint_steps=20, placement="spread"))
    job.wait_for(f"epoch {random.choice([1, 2])}.00: validation")
    time.sleep(random.uniform(0, 0.2))
    random.choice(cluster.workers()).kill()
    job.wait_for("restart 1 of 3")
    job.wait_for("resuming after step")
    random.choice(cluster.workers()).terminate()
    job.wait_for("was told to leave, and all have saved: restart 2 of 3")
    result = job.result()

    pool.train(make_job(data, "din", 2, **DIN), tmp_path / "unbroken")
    torch.testing.assert_close(stored_state(out), stored_state(tmp_path / "unbroken"), atol=0, rtol=0)
    alone = train(data, "din", tmp_path / "alone", **DIN | {"sharding": "auto"}).validation.auc
    assert alone > 0.8
    assert result["auc"] == pytest.approx(alone, abs=0.002)


def test_torchrun_on_two_nodes(cluster, one_process, out):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        f"--master-addr={cluster.nodes[0].address}",
    ]
    words = ["train", CTR, "--model", "deepfm", "--out", out, "--json", *as_settings(**DEEPFM)]
    first, second = (
        cluster.command(*words, node=node, python=[*torchrun, f"--node-rank={rank}"], GLOO_SOCKET_IFNAME="eth0")
        for rank, node in enumerate(cluster.nodes)
    )
    assert_equal_to(one_process, first.result(), out)
    assert "on 2 cpu workers, sharded tables" in first.error
    assert second.finish() == 0
    assert not second.out
    assert "epoch" not in second.error


def test_what_cannot_work_is_refused(cluster, out):
    """All at once, to save time."""

    def started(address, *words, run=out, **options):
        return cluster.command("train", CTR, "--model", "fm", "--out", run, "--address", address, *words, **options)

    jobs = {
        "on node1, cannot see /tmp/run": started("auto", "--workers", 2, "--set", "backend=local", run="/tmp/run"),
        "the cluster has room for 2 (2 CPUs and 0 GPUs on 2 nodes)": started(ADDRESS, "--workers", 3),
        "token is missing or wrong": started(ADDRESS, wrapper=["env", "RAY_AUTH_TOKEN=wrong"]),
        "no Ray cluster answers there": started("127.0.0.1:1"),
        "send it there with `ray job submit`": started(f"ray://{ADDRESS}"),
    }
    for message, job in jobs.items():
        assert job.finish(seconds=120) == 2, job.error
        assert message in job.error
        assert "restart 1" not in job.error
    assert not files_under(locate(out))
    assert not (cluster.nodes[0].root / "tmp/run").exists()


def test_a_submitted_job_trains_and_two_nodes_predict(cluster, raw, out, tmp_path):
    words = ["train", CTR, "--model", "fm", "--out", f"{out}/run", "--set", "epochs=1"]
    assert "on 2 cpu workers, sharded tables" in cluster.submit(*words, "--address", "auto", "--workers", 2)
    locate(f"{out}/raw.txt").write_bytes(raw.read_bytes())
    words = ["predict", f"{out}/run", f"{out}/raw.txt", "--out", f"{out}/scores.parquet", "--keep", "C1", "--json"]
    unseen = predict(f"{out}/run", raw, tmp_path / "scores.parquet", keep=["C1"]).unseen
    assert cluster.command(*words, "--address", ADDRESS, "--workers", 2).result() == {"rows": 3000, "unseen": unseen}
    scores, alone = (pq.read_table(open_input(folder / "scores.parquet")) for folder in (locate(out), tmp_path))
    assert scores["C1"] == alone["C1"]
    assert scores["score"].to_pylist() == pytest.approx(alone["score"].to_pylist(), abs=1e-6)
