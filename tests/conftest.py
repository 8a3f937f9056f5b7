import os
import secrets
from pathlib import Path

import pytest
from rank_pool import RankPool
from s3_server import BUCKET, S3Server, require_own_namespace
from shop import prepare_shop

import rec_dist
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph
from rec_dist.preparation.synthetic import write_synthetic_criteo


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """Training a model of one's own records that its code is trusted."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    pool = RankPool(3, tmp_path_factory.mktemp("meetings"))
    yield pool
    pool.close()


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    """3,000 synthetic Criteo lines."""
    path = tmp_path_factory.mktemp("raw") / "rows.txt"
    write_synthetic_criteo(path, 3000)
    return path


@pytest.fixture(scope="session")
def data(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    rec_dist.prepare("criteo", raw, folder)
    return folder


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rec_dist.train(data, "deepfm", folder, hidden=[16], epochs=2)
    return folder


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with a weighted, grouped log, its `data`, and runs of `lr` and `fm`. See shop.py."""
    folder = tmp_path_factory.mktemp("shop")
    prepare_shop(folder, folder / "data")
    rec_dist.train(
        folder / "data",
        "lr,fm",
        folder,
        epochs=2,
        fm={"dim": 4, "epochs": 12, "patience": 24, "learning_rate_drop": 1, "table_learning_rate": 0.2},
    )
    return folder


@pytest.fixture(scope="session")
def retrievers(tmp_path_factory):
    """A folder with runs of `bpr-mf` and `kgat`."""
    folder = tmp_path_factory.mktemp("retrievers")
    (folder / "raw").mkdir()
    write_synthetic_graph(folder / "raw", scale=0.006)
    rec_dist.prepare("kgat", folder / "raw", folder / "data")
    own = {"kgat": {"bpr_mf_epochs": 1, "cutoffs": [5]}, "bpr-mf": {"epochs": 6, "cutoffs": [10]}}
    rec_dist.train(folder / "data", "bpr-mf,kgat", folder, epochs=1, dim=8, **own)
    return folder


@pytest.fixture(scope="session")
def real():
    if "REC_DIST_DATA" not in os.environ:
        pytest.skip("set REC_DIST_DATA to test on real data")
    return Path(os.environ["REC_DIST_DATA"])


@pytest.fixture(scope="module")  # left idle for long, SeaweedFS spins on a whole core
def s3_server(tmp_path_factory):
    require_own_namespace()
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URI of an empty folder, which this process and those that it starts can reach."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{secrets.token_hex(4)}"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process. Returns its exit status, standard output and standard error."""
    from rec_dist.cli.main import main

    def call(*words):
        monkeypatch.setattr("sys.argv", ["rec-dist", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
