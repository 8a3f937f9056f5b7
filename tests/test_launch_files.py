"""The files for Docker, KubeRay, `ray up` and Slurm, against their linters and schemas. None of them is run."""

import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml
from s3_server import lacks

from rec_dist.cli.main import app

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(("linter", "file"), [("hadolint", "Dockerfile"), ("shellcheck", "launch/train.slurm")])
def test_linters_find_nothing(linter, file):
    program = shutil.which(linter, path=Path(sys.executable).parent) or shutil.which(linter)
    if not program:
        lacks(f"needs {linter}")
    linted = subprocess.run([program, ROOT / file], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_cluster_file_fits_rays_schema():
    """As `ray up` checks it. In another process, since Ray fixes its settings on import."""
    check = """
import sys, yaml
from ray.autoscaler._private.util import prepare_config, validate_config
validate_config(prepare_config(yaml.safe_load(sys.stdin)))
"""
    subprocess.run([sys.executable, "-c", check], input=(ROOT / "launch/ray-cluster.yaml").read_bytes(), check=True)


def test_the_rayjob_has_valid_pods_and_a_command_that_fits_them():
    job = yaml.safe_load((ROOT / "launch/rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    for group in (cluster["headGroupSpec"], workers):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.34", strict=True)
    assert cluster["rayVersion"] == version("ray")

    _, name, *words = shlex.split(job["entrypoint"])
    given = typer.main.get_command(app).commands[name].make_context(name, words).params
    gpus = workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert (given["address"], given["workers"]) == ("auto", workers["replicas"] * int(gpus))
