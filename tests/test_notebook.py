"""The Python API in a Jupyter kernel, and there inside a user's own Ray program."""

from textwrap import dedent

import pytest
from jupyter_client.manager import start_new_kernel
from s3_server import require_own_namespace


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs code in one kernel."""
    require_own_namespace()
    manager, client = start_new_kernel(300, cwd=str(tmp_path_factory.mktemp("notebook")))

    def run(code):
        reply = client.execute_interactive(dedent(code), timeout=400)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])

    try:
        run("""
            import gc, os, signal, numpy as np, pandas as pd, torch, rec_dist

            frame = pd.DataFrame(np.random.default_rng(0).integers(12, size=(3000, 2)), columns=["user", "item"])
            frame["label"] = frame["user"] % 3 == frame["item"] % 3
            settings = {"epochs": 8, "batch_size": 64, "dim": 4, "table_learning_rate": 0.3}

            def state():
                handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
                return handlers, os.getcwd(), gc.get_threshold(), torch.get_rng_state().tolist()

            rec_dist.prepare("table", frame, "data")
            rec_dist.train("data", "fm", "alone", **settings)
            scores = rec_dist.load("alone").predict(frame)
        """)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_one_and_two_workers_train_in_a_notebook(cell):
    cell("""
        assert ((scores > 0.5) == frame["label"]).mean() > 0.95
        before, home = state(), os.environ["HOME"]
        rec_dist.train("data", "fm", "two", workers=2, **settings)
        assert np.abs(rec_dist.load("two").predict(frame) - scores).max() < 0.02

        import psutil, ray
        assert state() == before and os.environ["HOME"] == home and "RAY_AUTH_TOKEN" not in os.environ
        assert not ray.is_initialized() and not psutil.Process().children(recursive=True)
    """)


def test_a_ray_program_keeps_its_session(cell):
    cell("""
        import pathlib, ray, tempfile
        from ray._private import ray_constants, utils

        assert ray_constants.ENABLE_RAY_CLUSTER  # or it could join no cluster
        # Its own `ray.init`, kept on loopback, from asking cloud metadata services, and from starting servers.
        home = tempfile.TemporaryDirectory(dir="/tmp")
        pathlib.Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home.name, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        os.environ.update(GLOO_SOCKET_IFNAME="lo", RAY_worker_niceness="0")
        ray_constants.ENABLE_RAY_CLUSTER, utils.get_dashboard_dependency_error = False, ImportError
        sizes = {"num_cpus": 3, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 700 << 20}
        with home, ray.init("local", include_dashboard=False, _temp_dir=home.name, **sizes):

            @ray.remote(num_cpus=1)
            class Own:
                def train(self, data, out):
                    rec_dist.train(data, "fm", out, workers=2, backend="local", **settings)
                    return rec_dist.load(out)

                def predict(self, model, rows):
                    return model.predict(rows)

            own, kept, before = Own.remote(), ray.put("mine"), (state(), dict(os.environ))
            rec_dist.prepare("table", frame, "shared", workers=2)
            assert (state(), dict(os.environ)) == before
            assert not [name for name in os.listdir() if name.startswith(".")]
            model = own.train.remote(os.path.abspath("shared"), os.path.abspath("inside"))
            assert np.abs(ray.get(own.predict.remote(model, frame)) - scores).max() < 0.02
            assert ray.get(kept) == "mine"
    """)
