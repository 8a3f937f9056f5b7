"""The commands on real Ray Train workers, each in a network namespace of its own."""

import csv
import gzip
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from processes import ISOLATED, Command
from samples import write_data

from rec_dist import evaluate, prepare


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot make a network namespace to run Ray in")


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


def test_an_error_on_one_rank_ends_the_job(tmp_path):
    data = write_data(tmp_path / "data", [4000, 4000, 4000, 3], group_rows=4000)
    shard = data / "train" / "3.parquet"  # one row group, which only one rank reads
    shard.write_bytes(shard.read_bytes()[:4] + bytes(40) + shard.read_bytes()[44:])
    job = Command("train", data, "--model", "fm", "--workers", 2, "--out", tmp_path / "run")
    assert job.finish() == 2
    assert f"{shard}, rows 1 to 3: the shard is damaged" in job.error
    assert "Traceback" not in job.error
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("victim", "sent", "status"),
    [
        ("worker", signal.SIGKILL, 1),
        ("driver", signal.SIGINT, 130),
        ("driver", signal.SIGTERM, 130),
        ("driver", signal.SIGHUP, 130),
    ],
)
def test_a_stopped_process_ends_the_job_within_a_minute(data, tmp_path, victim, sent, status):
    settings = ["--set", "epochs=100000", "--set", "patience=100000"]
    heeding = ["env", "--default-signal"]  # under nohup, or in the background, the tests pass on ignored signals
    job = Command("train", data, "--model", "fm", "--workers", 2, "--out", tmp_path / "run", *settings, wrapper=heeding)
    job.wait_for("epoch 1.00: validation")
    workers = [process for process in job.processes() if "RayTrainWorker" in " ".join(process.info["cmdline"])]
    assert len(workers) == 2
    scratch = next(folder for folder in Path(workers[0].cwd()).parents if folder.name.startswith("rec-dist-"))
    (workers[1] if victim == "worker" else job.process).send_signal(sent)
    assert job.finish(seconds=60) == status, job.error
    assert not scratch.exists()
    assert evaluate(tmp_path / "run").rows == 300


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
    assert Command("predict", run, unlabelled, "--out", tmp_path / "scores.csv", "--json").result() == {"rows": 10_000}
    scores = [float(row["score"]) for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())]
    assert len(scores) == gzip.decompress(unlabelled.read_bytes()).count(b"\n")
    assert 0.2 < sum(scores) / len(scores) < 0.3
