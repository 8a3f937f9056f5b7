"""The commands on real Ray Train workers, each in a network namespace of its own."""

import csv
import gzip
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import ISOLATED, Command, as_settings, ray_workers
from s3_server import lacks
from samples import write_data

from rec_dist import evaluate, load, prepare
from rec_dist.engine.runs import Run


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        lacks("cannot make a network namespace to run Ray in")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_demo_learns_and_stays_on_loopback(tmp_path):
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    strace = ["strace", "-f", "--seccomp-bpf", "-yy", "-e", "trace=bind,listen,connect,sendto", "-s0", "-o", trace]
    demo = Command("demo", "--json", wrapper=strace, HOME=str(home))
    assert demo.result()["auc"] > 0.8
    assert "synthetic" in demo.error
    assert "2 cpu workers, sharded tables" in demo.error
    calls = trace.read_text()
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[(.*?)\]>", calls)
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', calls)
    assert len(listening) > 5
    assert [place for place in listening + addresses if not re.match(r"\[?((::ffff:)?127\.0\.0\.1|::1)\b", place)] == []
    assert "htons(53)" not in calls, "a name was looked up"
    assert not list(home.iterdir())


def damaged_shard(data):
    write_data(data, [4000, 4000, 4000, 3], group_rows=4000)
    shard = data / "train" / "3.parquet"  # one row group, which only one rank reads
    shard.write_bytes(shard.read_bytes()[:4] + bytes(40) + shard.read_bytes()[44:])
    return shard


def test_a_mistake_on_one_rank_ends_the_job_without_a_restart(tmp_path):
    shard = damaged_shard(tmp_path / "data")
    job = Command("train", tmp_path / "data", "--model", "fm", "--workers", 2, "--out", tmp_path / "run")
    assert job.finish() == 2
    assert f"{shard}, rows 1 to 3: the shard is damaged" in job.error
    assert "Traceback" not in job.error
    assert "restart 1" not in job.error
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def endless(data, run, **settings):
    words = as_settings(epochs=100_000, patience=100_000, **settings)
    return Command("train", data, "--model", "fm", "--workers", 2, "--out", run, *words)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 130), (signal.SIGTERM, 2)])
def test_a_signal_to_the_driver_ends_the_job_within_a_minute(data, tmp_path, sent, status):
    with endless(data, tmp_path / "run") as job:
        job.wait_for("epoch 1.00: validation")
        workers = ray_workers(job.processes())
        assert len(workers) == 2
        scratch = next(folder for folder in Path(workers[0].cwd()).parents if folder.name.startswith("rec-dist-"))
        job.process.send_signal(sent)
        assert job.finish(seconds=60) == status, job.error
    assert not scratch.exists()
    assert "restart 1" not in job.error
    assert evaluate(tmp_path / "run").rows == 300
    if sent == signal.SIGTERM:
        assert f"saved step {Run.open(tmp_path / 'run').state.step:,}" in job.error


def test_restarts_are_bounded(data, tmp_path):
    with endless(data, tmp_path / "run", restarts=1) as job:
        job.wait_for("epoch 1.00: validation")
        ray_workers(job.processes())[0].kill()
        job.wait_for("restart 1 of 1")
        job.wait_for("resuming after step")
        ray_workers(job.processes())[1].kill()
        assert job.finish(seconds=60) == 2, job.error
    assert "a worker was lost, and restarts=1 allows no more" in job.error
    assert not job.out
    assert evaluate(tmp_path / "run").rows == 300


def test_under_torchrun_one_rank_tells_of_an_error_and_the_first_cleans_up(tmp_path):
    shard = damaged_shard(tmp_path / "data")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    words = ["train", tmp_path / "data", "--model", "fm", "--out", tmp_path / "run"]
    job = Command(*words, python=[*torchrun, "--master-port=29400"], GLOO_SOCKET_IFNAME="lo")
    assert job.finish() == 1
    assert job.error.count(f"{shard}, rows 1 to 3: the shard is damaged") == 1
    assert job.error.count("training fm on 2 cpu workers") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_real_criteo_rows_on_two_workers(real, tmp_path):
    aucs = []
    for seed in range(3):
        data, run = tmp_path / f"data{seed}", tmp_path / f"run{seed}"
        prepare("criteo", real / "criteo" / "train.txt.gz", data, seed=seed)
        Command(
            "train", data, "--model", "deepfm", "--workers", 2, "--set", f"seed={seed}", "--out", run, "--json"
        ).result()
        aucs.append(evaluate(run).auc)
    assert sum(aucs) / 3 >= 0.74
    assert Command("evaluate", run, "--workers", 2, "--json").result()["auc"] == pytest.approx(aucs[-1], abs=1e-5)

    unlabelled = real / "criteo" / "test.txt.gz"
    result = Command("predict", run, unlabelled, "--out", tmp_path / "scores.csv", "--json").result()
    assert result == {"rows": 10_000, "unseen": load(run).score(unlabelled).unseen}
    scores = [float(row["score"]) for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())]
    assert len(scores) == gzip.decompress(unlabelled.read_bytes()).count(b"\n")
    assert 0.2 < sum(scores) / len(scores) < 0.3
