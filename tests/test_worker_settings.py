"""Jobs for clusters that this machine is nothing like."""

import pytest

from rec_dist import UserError, train
from rec_dist.core.hardware import Hardware, Node
from rec_dist.core.schema import Schema
from rec_dist.engine.job import Job
from rec_dist.engine.settings import Recipe
from rec_dist.launchers.environment import store_variables

GPUS = (Node(cpus=4, gpus=0), Node(cpus=96, gpus=8), Node(cpus=64, gpus=8))
CPUS = (Node(cpus=8, gpus=0), Node(cpus=8, gpus=0), Node(cpus=2, gpus=0))


def job_on(nodes, data, workers=None, **settings):
    hardware = Hardware(gpus=sum(node.gpus for node in nodes), gpu_bytes=80 << 30, nodes=nodes)
    return Job.resolve(data, Schema.load(data), Recipe.parse("deepfm", settings), workers, hardware)


@pytest.mark.parametrize(
    ("nodes", "workers", "settings", "expected"),
    [
        (GPUS, None, {}, ("cuda", 16, 8, 8, 8)),
        (GPUS, 12, {}, ("cuda", 12, 8, 8, 4)),
        (GPUS, 4, {"cpus_per_worker": 20}, ("cuda", 4, 20, 4, 4)),
        (GPUS, 4, {"placement": "spread"}, ("cuda", 4, 8, 2, 2)),
        (GPUS, 2, {"gpus_per_worker": 0.5}, ("cuda", 2, 4, 1, 1)),
        (GPUS, 3, {"device": "cpu"}, ("cpu", 3, 1, 3, 3)),
        (CPUS, 9, {"placement": "spread", "cpus_per_worker": 2}, ("cpu", 9, 2, 4, 1)),
    ],
)
def test_device_workers_and_their_places_come_from_the_cluster(data, nodes, workers, settings, expected):
    job = job_on(nodes, data, workers, **settings)
    cpus = job.recipe.train.reserved_cpus(job.hardware, job.device)
    assert (job.device, job.workers, cpus, job.hardware.ranks_per_node, job.placement.per_node) == expected


@pytest.mark.parametrize(
    ("nodes", "workers", "settings", "message"),
    [
        (GPUS, 17, {}, "each needs a GPU, and 16"),
        (GPUS, 16, {"cpus_per_worker": 12}, "has room for 13"),
        (GPUS, 3, {"gpus_per_worker": 0.5}, "to share a GPU, a node each, the cluster has room for 2"),
        (GPUS, 1, {"gpus_per_worker": 2}, "setting gpus_per_worker=2"),
        (CPUS, 5, {"cpus_per_worker": 3}, "has room for 4"),
        (CPUS, 1, {"device": "cuda"}, "no GPU"),
    ],
)
def test_a_cluster_that_is_too_small_is_refused(data, nodes, workers, settings, message):
    with pytest.raises(UserError, match=message):
        job_on(nodes, data, workers, **settings)


@pytest.mark.parametrize(
    "setting", [{"cpus_per_worker": 1}, {"gpus_per_worker": 0.5}, {"placement": "spread"}, {"restarts": 1}], ids=str
)
def test_settings_for_ray_are_refused_without_it(data, tmp_path, setting):
    with pytest.raises(UserError, match=f"setting {min(setting)} has no effect"):
        train(data, "lr", tmp_path / "run", workers=1, **setting)
    assert not list(tmp_path.iterdir())


def test_the_drivers_store_replaces_a_nodes_own_whole(monkeypatch):
    own = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_ENDPOINT_URL": "http://store"}
    monkeypatch.setattr("os.environ", own | {"AWS_PROFILE": "mine", "OTHER": "secret"})
    assert store_variables() == own | {"AWS_SESSION_TOKEN": "", "AWS_ENDPOINT_URL_S3": "http://store"}
