"""Connections to Ray: to a cluster, or to a private instance that stays on loopback and contacts nothing."""

import logging
import os
import secrets
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.launchers.environment import Arguments, Result, WithVariables, store_variables, temporary_environment

_TOKEN = secrets.token_hex(32)  # Ray reads it once per process
_OBJECT_STORE_BYTES = 100 << 20  # enough when only a job's description passes through it


@dataclass(frozen=True)
class Connection:
    scratch: Path | None  # a private instance's temporary folder; None on a cluster
    variables: Mapping[str, str] = field(repr=False)

    def carried(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """`function`, for a worker to call with the driver's access to the object store."""
        return WithVariables(function, self.variables)


@contextmanager
def ray_connection(
    address: str | None, cpus: int = 1, gpus: int = 0, object_store_bytes: int = _OBJECT_STORE_BYTES
) -> Iterator[Connection]:
    """Join the cluster at `address` or, without one, start a private instance of the given size.

    Ray reads some of its settings on import, so import it only inside this block.
    """
    if address:
        with _cluster(address):
            yield Connection(None, store_variables())
        return
    # Ray's sockets live here, and a socket's path must be short: $TMPDIR may not be.
    with (
        TemporaryDirectory(prefix="rec-dist-", dir="/tmp") as scratch,
        _private_instance(Path(scratch), cpus, gpus, object_store_bytes),
    ):
        yield Connection(Path(scratch), {"HOME": str(Path.home())})  # Ray's own processes have a private one


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        _init(address=address)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_instance(scratch: Path, cpus: int, gpus: int, object_store_bytes: int) -> Iterator[None]:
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
            raise UserError("this process is connected to Ray already: pass address='auto' to run there")
        ray_constants.ENABLE_RAY_CLUSTER = False  # in case the caller imported Ray before us
        # Without this file in its home, Ray asks cloud metadata services where it runs, usage statistics or not.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        home = str(Path.home())
        try:
            os.environ["HOME"] = str(scratch)
            _init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                resources={"TPU": 0},
                object_store_memory=object_store_bytes,
                include_dashboard=False,
                _temp_dir=str(scratch),
            )
            os.environ["HOME"] = home
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _init(**options: Any) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray's handler would skip the clean-up
        signal.signal(signal.SIGTERM, on_sigterm)
