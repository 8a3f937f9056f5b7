import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from rank_pool import make_job

from rec_dist import UserError
from rec_dist.core.settings import read_config
from rec_dist.diagnosis import find_misfits, sharding_remedy

FITTING = dict.fromkeys(["ray", "numpy", "numba", "pyarrow", "pydantic", "pyyaml", "safetensors"], "1.0")
FITTING |= {"torch": "2.13.0", "torchrec": "1.8.0", "fbgemm-gpu-cpu": "1.8.0", "fbgemm-gpu": None}
CUDA = {"fbgemm-gpu-cpu": None, "fbgemm-gpu": "1.8.0"}


def test_doctor_passes_this_installation(cli):
    status, out, _ = cli("doctor", "--json")
    assert (status, json.loads(out)["findings"]) == (0, [])
    assert json.loads(out)["installed"]["torchrec"]


@pytest.mark.parametrize(
    ("changes", "gpu", "problem", "fix"),
    [
        ({"ray": None}, False, "ray is not installed", "install 'ray[train]'"),
        ({"torchrec": None}, False, "need torchrec", "--no-deps fbgemm-gpu-cpu==1.8.0 torchrec==1.8.0"),
        ({"fbgemm-gpu": "1.8.0"}, False, "both installed", "uninstall -y fbgemm-gpu fbgemm-gpu-cpu"),
        (CUDA, False, "no GPU needs fbgemm-gpu-cpu", "--no-deps fbgemm-gpu-cpu==1.8.0"),
        ({}, True, "a GPU needs fbgemm-gpu", "--no-deps fbgemm-gpu==1.8.0"),
        (CUDA | {"torch": "2.13.0+cpu"}, True, "torch's CPU build", "torch===2.13.0"),
        ({"torch": "2.14.1", "torchrec": "1.9.2"}, False, "needs fbgemm-gpu-cpu 1.9.0", "cpu==1.9.0 torchrec==1.9.2"),
    ],
)
def test_doctor_names_the_misfit_and_the_fix(changes, gpu, problem, fix):
    [finding] = find_misfits(FITTING | changes, gpu)
    assert problem in finding.problem
    assert fix in finding.fix


def test_prepare_prints_a_summary(cli, raw, tmp_path):
    click_rate = sum(row[0] == "1" for row in raw.read_text().splitlines()) / 3000
    _, out, _ = cli("prepare", "criteo", raw, "--out", tmp_path / "a", "--min-count", 1)
    assert "3,000 rows (2,400 train, 300 valid, 300 test)" in out
    assert f"click rate {click_rate:.4f}" in out
    assert "C9=5" in out
    summary = json.loads(cli("prepare", "criteo", raw, "--out", tmp_path / "b", "--json")[1])
    assert (summary["rows"], summary["click_rate"], len(summary["fields"])) == (3000, click_rate, 39)


def test_bench_runs_without_the_distributed_stack():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torchrec", "fbgemm_gpu", "ray", "polars"]))
        from rec_dist.cli.main import main
        main()
    """
    words = ["bench", "--model", "fm", "--seconds", "0.5", "--workers", "1", "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", code, *words]))
    assert 0 < result["slowest_rows_per_s"] <= result["rows_per_s"] <= result["fastest_rows_per_s"]
    assert (result["backend"], result["batch_size"]) == ("local", 4096)


def test_the_loop_and_bench_import_on_a_bare_torch_image():
    absent = ["torchrec", "ray", "numba", "lightgbm", "scipy", "jinja2", "tensorboardX", "rich", "typer", "yaml"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import rec_dist.engine.loop, rec_dist.engine.bench"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


def test_without_torchrec_tables_stay_local_unless_sharding_is_asked_for(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "rec_dist.embeddings.sharded", None)
    job = make_job(data, "fm", workers=2)
    assert (job.backend, job.workers, job.warning.count("\n")) == ("local", 2, 0)
    assert "-m pip install --no-deps fbgemm-gpu" in job.warning
    assert make_job(data, "fm").warning is None
    for asked in ({"backend": "sharded"}, {"sharding": "table_wise"}):
        with pytest.raises(UserError, match=r"only --set backend=local works here.*pip install"):
            make_job(data, "fm", workers=2, **asked)
    monkeypatch.setattr("sys.platform", "darwin")
    assert sharding_remedy() == "they need Linux"
    assert not list(find_misfits(FITTING | {"torchrec": None, "fbgemm-gpu-cpu": None}, False))


def test_a_config_is_a_file_or_else_a_shipped_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deepfm").mkdir()
    (tmp_path / "fm").write_text("dim: 3")
    assert (read_config("deepfm")["hidden"], read_config("fm")) == ([1000] * 5, {"dim": 3})
    with pytest.raises(UserError, match="did you mean 'bars/deepfm'"):
        read_config("bars/deepfm.yml")


def test_one_worker_can_shard_and_prints_only_its_result(data, tmp_path):
    words = ["train", data, "--model", "fm", "--out", tmp_path, "--set=backend=sharded", "--set=max_steps=2", "--json"]
    done = subprocess.run([sys.executable, "-m", "rec_dist", *words], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["steps"] == 2
    assert "warning" not in done.stderr.lower()


def test_help_loads_nothing_heavy():
    """Any of these would take most of the half second in which it is to answer."""
    code = """if True:
        import sys, typer.main
        from rec_dist.cli.main import app
        for name in typer.main.get_command(app).commands:
            app([name, "--help"], standalone_mode=False)
        print({"torch", "ray", "numba", "numpy", "pyarrow", "onnxruntime"} & set(sys.modules))
    """
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.count("Usage:") > 12
    assert out.endswith("set()\n")


@pytest.mark.parametrize(
    ("command", "rows", "clicks"),
    [
        ("criteo criteo/train.txt.gz", 25_413, 0.236),
        ("criteo criteo/with_header.csv", 200, 0.245),
        ("criteo criteo_1tb/day_0.gz", 10_000, 0.027),
        ("libffm libffm", 400, 0.235),
        ("table open_bandit --label click --time timestamp", 10_000, 0.007),
        ("table taobao_ad --label clk --share adgroup_id,click_sequence", 100, 0.04),
    ],
)
def test_real_files_prepare_train_and_predict(cli, real, tmp_path, command, rows, clicks):
    kind, name, *flags = command.split()
    summary = json.loads(cli("prepare", kind, real / name, *flags, "--out", tmp_path / "data", "--json")[1])
    assert (summary["rows"], summary["click_rate"]) == (rows, pytest.approx(clicks, abs=0.001))
    assert cli("train", tmp_path / "data", "--model", "fm", "--out", tmp_path / "run", "--set", "epochs=1")[0] == 0
    assert cli("predict", tmp_path / "run", real / name, "--out", tmp_path / "scores.parquet")[0] == 0
    scores = pq.read_table(tmp_path / "scores.parquet")["score"].to_numpy()
    assert (len(scores), scores.mean()) == (rows, pytest.approx(clicks, rel=0.6))
    assert 0 < scores.min() < scores.max() < 1
