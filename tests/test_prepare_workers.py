"""Preparing on several workers and under S3 gives the bytes that one process does on a disk."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from logs import visits
from samples import contents
from tables import save

from rec_dist import UserError, audit, prepare
from rec_dist.core.storage import files_under, locate, name_within
from rec_dist.preparation import click_logs, parquet, pipeline, reading, shuffling, text
from rec_dist.preparation.crews import OwnProcess
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph


def rich_rows(count=900):
    rng = np.random.default_rng(0)
    return [
        row | {"price": rng.random(), "weight": n % 3, "seen": "|".join(map(str, rng.integers(40, size=n % 5)))}
        for n, row in enumerate(visits(count))
    ]


ROLES = {"history": "seen=item", "separator": "|", "weight": "weight", "group": "member"}


def stored(folder):
    folder = locate(folder)
    return {name_within(path, folder): path.read_bytes() for path in files_under(folder)}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(click_logs, "BUCKET_ROWS", 128)
    monkeypatch.setattr(click_logs, "GROUP_ROWS", 50)


@pytest.fixture
def ranks(monkeypatch, tmp_path_factory):
    """From its call on, so many ranks share the work, each with its own counters and folder."""

    def use(count):
        @contextmanager
        def hire(folder):
            scratch = [tmp_path_factory.mktemp("rank") for _ in range(count)]
            yield OwnProcess(scratch, 2)
            assert not [path for folder in scratch for path in folder.iterdir()]

        monkeypatch.setattr(pipeline, "own_process", hire)
        monkeypatch.setattr(reading, "SPAN_BYTES", 5000)

    return use


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (2, {}),
        (3, {"time": "tick", "session": "visit", "gap": 3}),
        (4, {"session": "visit", "dense_transform": "log"}),
        (3, {"split": "user", "hash_buckets": 9}),
        (3, {"split": "folds", "dense": "raw"}),
        (40, {"time": "tick", "test": True}),  # more than there are blocks
    ],
)
def test_ranks_leave_no_trace(tmp_path, small_pieces, ranks, monkeypatch, count, settings):
    rows = rich_rows()
    files = [save(tmp_path / name, rows[n::3]) for n, name in enumerate(["a.csv.gz", "b.parquet", "c.jsonl"])]
    settings = ROLES | settings | ({"test": files.pop()} if "test" in settings else {})
    prepare("table", files, tmp_path / "one", **settings)
    ranks(count)
    monkeypatch.setattr(shuffling, "LEAST_APPENDED_ROWS", 0)
    prepare("table", files, tmp_path / "many", **settings)
    assert contents(tmp_path / "many") == contents(tmp_path / "one")


@pytest.mark.parametrize(
    ("kind", "files", "settings"),
    [
        ("criteo", "criteo/train.txt.gz", {"time": "row"}),
        ("criteo", "criteo/train.txt.gz", {"protocol": "autoint"}),
        ("libffm", "libffm", {}),
    ],
)
def test_ranks_leave_no_trace_in_real_data(tmp_path, real, ranks, monkeypatch, kind, files, settings):
    prepare(kind, real / files, tmp_path / "one", **settings)
    ranks(3)
    monkeypatch.setattr(text, "BLOCK_BYTES", 400_000 if kind == "criteo" else 9000)
    prepare(kind, real / files, tmp_path / "many", **settings)
    assert contents(tmp_path / "many") == contents(tmp_path / "one")


def test_ranks_share_a_plain_file_and_name_its_lines(tmp_path, raw, data, ranks):
    ranks(3)
    prepare("criteo", raw, tmp_path / "many")
    assert contents(tmp_path / "many") == contents(data)
    (tmp_path / "bad.txt").write_text(raw.read_text() + "1\ttoo short\n")
    with pytest.raises(UserError, match="line 3001"):
        prepare("criteo", tmp_path / "bad.txt", tmp_path / "none")


def test_faults_that_no_one_rank_sees_are_found(tmp_path, ranks, monkeypatch):
    ranks(2)
    monkeypatch.setattr(text, "BLOCK_BYTES", 24)
    (tmp_path / "mixed.csv").write_text("label,item\n1,aaaa\n0,bbb\n1,ccc\n-1,ddd\n")
    with pytest.raises(UserError, match=r"mixed\.csv: .*not both"):
        prepare("table", tmp_path / "mixed.csv", tmp_path / "data")
    files = [save(tmp_path / f"{n}.jsonl", [{"label": 1, "a": 1} | ({"b": 1} if n < 2 else {})]) for n in range(4)]
    prepare("table", files[0], tmp_path / "fine", test=files[1:3])
    with pytest.raises(UserError, match="there is no column b"):
        prepare("table", files[0], tmp_path / "data", test=files[2:])


def test_appends_do_not_grow_as_blocks_times_buckets(tmp_path, small_pieces, monkeypatch):
    appends, opened = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r", *a, **k: appends.append(mode) or opened(path, mode, *a, **k)
    )
    prepare("table", save(tmp_path / "in.csv", visits(6400)), tmp_path / "data")
    assert 50 <= appends.count("ab") <= 6400 // shuffling.LEAST_APPENDED_ROWS + 50 < 10 * appends.count("wb")


def test_workers_are_refused_where_they_would_do_nothing(tmp_path):
    with pytest.raises(UserError, match="one process"):
        prepare("interactions", "in.csv", tmp_path / "data", workers=2)
    with pytest.raises(UserError, match="1 or more"):
        prepare("criteo", "in.csv", tmp_path / "data", workers=0)


def test_objects_are_found_as_files_are(tmp_path, s3):
    names = [
        "day=1/a.csv",
        "day=1/b.txt",
        "day=10/x/a.csv",
        "day=2/a.csv",
        "day=2/_SUCCESS",
        "_tmp/a.csv",
        ".a.csv",
        "a.csv",
    ]
    for folder in (tmp_path, locate(s3)):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"rows")
    for pattern in ("", "a.csv", "day=1", "day=*", "d*/a.csv", "day=?/*.txt", "day=[12]", "day=10/**/*.csv"):
        on_disk, in_store = (
            [name_within(path, folder) for path in RawFiles.find([folder / pattern]).paths]
            for folder in (tmp_path, locate(s3))
        )
        assert in_store == on_disk
    with pytest.raises(UserError, match="day=3: no such file"):
        RawFiles.find([locate(s3) / "day=3"])


@pytest.mark.parametrize("kind", ["table", "interactions", "kgat"])
def test_raw_files_and_data_may_be_in_a_store(tmp_path, s3, cli, kind):
    raw = tmp_path / "raw"
    raw.mkdir()
    if kind == "kgat":
        write_synthetic_graph(raw, scale=0.003)
    else:
        rows = [row for row in rich_rows() if row["member"]]
        for n, name in enumerate(["a.csv.gz", "b.parquet", "c.jsonl", "d.tsv"]):
            save(raw / name, rows[n::4])
    for path in raw.iterdir():
        (locate(s3) / "raw" / path.name).write_bytes(path.read_bytes())

    def words(folder):
        options = {
            "table": ["--time", "tick", "--test", f"{folder}/raw/d.tsv"],
            "interactions": [
                "--time",
                "tick",
                "--user",
                "member",
                "--protocol",
                "comirec",
                "--split",
                "user",
                "--text-files",
                "book",
            ],
        }
        files = f"{folder}/raw/[abc].*" if kind == "table" else f"{folder}/raw"
        return "prepare", kind, files, *options.get(kind, ()), "--out", f"{folder}/data"

    assert [cli(*words(folder))[0] for folder in (tmp_path, s3)] == [0, 0]
    assert stored(f"{s3}/data") == stored(tmp_path / "data")
    assert audit(f"{s3}/data") == audit(tmp_path / "data")
    assert "exists already" in cli(*words(s3))[2]


# One private instance, which is slow to start, serves as the cluster of several jobs.
ON_RAY = """
import json, sys, rec_dist
from rec_dist.launchers.connection import ray_connection
from rec_dist.preparation import click_logs

click_logs.BUCKET_ROWS, click_logs.GROUP_ROWS = 128, 50
with ray_connection(None, cpus=3):
    for job in json.loads(sys.argv[1]):
        try:
            rec_dist.prepare("table", address="auto", **job)
        except rec_dist.UserError as error:
            print(error)
"""


def test_on_ray(tmp_path, s3, small_pieces):
    """The `s3` fixture has seen to it that this network leads nowhere."""
    rows, scratch = rich_rows(), tmp_path / "scratch"
    scratch.mkdir()
    files = [save(tmp_path / name, rows[n::3]) for n, name in enumerate(["a.csv.gz", "b.parquet", "c.jsonl"])]
    for path in files:
        (locate(s3) / "raw" / path.name).write_bytes(path.read_bytes())
    (tmp_path / "bad.csv").write_text("label,item\n1,a\n2,b\n")
    settings = ROLES | {"time": "tick", "session": "visit"}
    prepare("table", files, tmp_path / "one", **settings)
    daily = {"like": "one", "extend": True, "min_count": 1, "max_waiting": 20, "max_ids": 45}
    prepare("table", files[1], tmp_path / "next", **daily | {"like": tmp_path / "one"})
    jobs = [
        {"files": "bad.csv", "out": "none", "workers": 2},
        {"files": f"{s3}/raw", "out": f"{s3}/many", "workers": 3, **settings},
        {"files": files[1].name, "out": "shared", "workers": 2, **daily},
    ]
    environment = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(Path(__file__).parents[1])}
    ended = subprocess.run(
        [sys.executable, "-c", ON_RAY, json.dumps(jobs)],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.startswith(f"{tmp_path}/bad.csv, line 3, column label")
    assert stored(f"{s3}/many") == stored(tmp_path / "one")
    assert stored(tmp_path / "shared") == stored(tmp_path / "next")
    assert not [*scratch.glob("rec-dist-*"), *tmp_path.glob("*none*")]


@pytest.mark.usefixtures("s3")
@pytest.mark.parametrize("workers", [1, 2])
def test_the_command_starts_ray_only_for_several_workers(tmp_path, raw, data, workers):
    words = ["prepare", "criteo", raw, "--out", tmp_path / "data", "--workers", str(workers)]
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rec_dist", *words], capture_output=True, text=True, timeout=400
    )
    assert ended.returncode == 0, ended.stderr
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert imported & {"ray", "torch"} == ({"ray"} if workers > 1 else set())
    assert contents(tmp_path / "data") == contents(data)
