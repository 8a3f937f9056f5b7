"""examples/serve_http.py on real Ray Serve."""

import importlib.util
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import requests
from s3_server import require_own_namespace

import rec_dist

EXAMPLE = Path(__file__).parent.parent / "examples/serve_http.py"


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    require_own_namespace()
    rec_dist.export(run, export := tmp_path_factory.mktemp("served") / "export")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, EXAMPLE, export, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("serving")).split()[-1]
            started = psutil.Process(process.pid).children(recursive=True)
            yield SimpleNamespace(url=url, processes=started)
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not [left for left in psutil.wait_procs(started, timeout=10)[1] if left.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def rows(raw, run):
    frame = pd.read_csv(raw, sep="\t", names=["label", *rec_dist.load(run).columns], nrows=20)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def test_rows_get_the_scores_of_the_run(server, rows, raw, run):
    expected = rec_dist.load(run).predict(raw)[:20]
    assert requests.post(f"{server.url}/predict", json=rows).json()["scores"] == pytest.approx(expected, abs=1e-5)
    answer = requests.post(f"{server.url}/predict", json=dict.fromkeys(rows[0]) | {"C3": "never seen"}).json()
    assert (len(answer["scores"]), answer["unseen"]) == (1, {"C3": 1})


def test_bad_requests_are_told_why(server, rows, raw):
    for method, path, content, status, reason in [
        ("POST", "/predict", {"data": "{"}, 400, "not JSON"),
        ("POST", "/predict", {"data": b"\xff\x00\xfe"}, 400, "not JSON"),
        ("POST", "/predict", {"data": "[" * 100_000}, 400, "not JSON"),
        ("POST", "/predict", {"json": str(raw)}, 422, "expected an object"),
        ("POST", "/predict", {"json": [str(raw)]}, 422, "expected an object"),
        ("POST", "/predict", {"json": {"I1": 1}}, 422, "there is no column I2"),
        ("POST", "/predict", {"json": {"half \ud800": 1}}, 422, "there is no column I1"),
        ("POST", "/predict", {"json": [rows[0], rows[1] | {"I2": "many"}]}, 422, "row 2, column I2"),
        ("POST", "/predict", {"json": rows * 100}, 413, "fewer rows"),
        ("GET", "/predict", {}, 405, "POST"),
        ("POST", "/recommend", {"json": {"user": 1}}, 404, "answers at /predict"),
    ]:
        answer = requests.request(method, server.url + path, **content)
        assert (answer.status_code, reason in answer.json()["error"]) == (status, True), answer.text


def test_it_listens_on_loopback_only(server):
    sockets = [found for process in server.processes if process.is_running() for found in process.net_connections()]
    addresses = [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN]
    assert len(addresses) > 3
    assert set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_retrieval_model_answers_for_a_user_and_reads_no_file(retrievers):
    spec = importlib.util.spec_from_file_location("serve_http", EXAMPLE)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    model = rec_dist.load(retrievers / "bpr-mf")
    assert example.recommend(model, {"user": 3, "top": 4})["items"] == model.recommend(user="3")[0].items[:4]
    for content in ({"users": str(EXAMPLE)}, {"user": 3, "top": "4"}, {"user": 3, "history": []}, {}, [3], 3):
        with pytest.raises(rec_dist.UserError, match="expected a user or a history"):
            example.recommend(model, content)
