import os
from pathlib import Path

import pytest
from rank_pool import RankPool

import rec_dist
from rec_dist.preparation.synthetic import write_synthetic_criteo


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
def real():
    if "REC_DIST_DATA" not in os.environ:
        pytest.skip("set REC_DIST_DATA to test on real data")
    return Path(os.environ["REC_DIST_DATA"])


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
