"""A private Ray instance that stays on loopback and contacts nothing."""

import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rec_dist.core.errors import UserError
from rec_dist.launchers.worker import temporary_environment

_TOKEN = secrets.token_hex(32)  # Ray reads it once per process
_OBJECT_STORE_BYTES = 100 << 20  # only the job's description passes through it


@contextmanager
def local_ray(scratch: Path, cpus: int, gpus: int) -> Iterator[None]:
    """Ray reads some of its settings on import, so import it only inside this block."""
    with temporary_environment(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # despite the name, this is what keeps Ray on loopback
        RAY_AUTH_MODE="token",  # or any user of this machine could run code as us
        RAY_AUTH_TOKEN=_TOKEN,
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.2",
        RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="600",
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        RAY_TRAIN_METRICS_ENABLED="0",
    ):
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            raise UserError("this process is connected to Ray already: call ray.shutdown() first, or use one worker")
        ray_constants.ENABLE_RAY_CLUSTER = False  # in case the caller imported Ray before us
        # Without this file in its home, Ray asks cloud metadata services where it runs, usage statistics or not.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        home = str(Path.home())
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            os.environ["HOME"] = str(scratch)
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                resources={"TPU": 0},
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=str(scratch),
            )
            os.environ["HOME"] = home
            if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray's handler would skip the clean-up
                signal.signal(signal.SIGTERM, on_sigterm)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)
