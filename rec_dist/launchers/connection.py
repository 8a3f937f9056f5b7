"""Connections to Ray: to a cluster, or to a private instance that stays on loopback and contacts nothing."""

import logging
import os
import re
import secrets
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.launchers.environment import Arguments, Result, WithVariables, store_variables, temporary_environment

_CONNECT_SECONDS = 10
_SUBMIT = "Run the command on one of the cluster's nodes, or send it there with `ray job submit`"
_OBJECT_STORE_BYTES = 100 << 20  # enough when only a job's description passes through it


@dataclass(frozen=True)
class Connection:
    scratch: Path | None  # a private instance's temporary folder; None on a cluster
    variables: Mapping[str, str] = field(repr=False)

    def carried(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """`function`, for a worker to call with the driver's access to the object store."""
        return WithVariables(function, self.variables)


def cluster_for(address: str | None, workers: int | None) -> str | None:
    """In a program that is connected to Ray already, several workers run on its cluster."""
    return address or ("auto" if (workers or 1) > 1 and _is_connected() else None)


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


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
    _check_address(address)
    try:
        try:
            _init(address=address)
        except ray.exceptions.AuthenticationError:
            raise UserError(
                f"--address {address}: the cluster's token is missing or wrong. Put it in RAY_AUTH_TOKEN or "
                "~/.ray/auth_token, and give RAY_AUTH_MODE the value that the cluster has"
            ) from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise UserError(f"--address {address}: {error}") from None
        yield
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Ray would try for minutes before it found out."""
    from ray._private.services import find_node_ids

    place = re.fullmatch(r"\[?([^/\]]+)\]?:(\d{1,5})", address)
    if address != "auto" and not place:
        raise UserError(f"--address {address}: expected `auto`, or the HOST:PORT that `ray start` printed. {_SUBMIT}")
    if place:
        try:
            socket.create_connection((place[1], int(place[2])), _CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            raise UserError(f"--address {address}: no Ray cluster answers there ({error})") from None
    if not find_node_ids():
        raise UserError(f"--address {address}: this machine is not a node of a Ray cluster. {_SUBMIT}")


@contextmanager
def _private_instance(scratch: Path, cpus: int, gpus: int, object_store_bytes: int) -> Iterator[None]:
    if _is_connected():
        raise UserError("this process is connected to Ray already: pass address='auto' to run there")
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        raise UserError("this is a Ray job: pass --address auto, to run on its cluster")
    with (
        _leaving_ray_as_found(),
        temporary_environment(
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # despite the name, this is what keeps Ray on loopback
            RAY_worker_niceness="0",  # or any other busy process would starve the workers
            RAY_AUTH_MODE="token",  # or any user of this machine could run code as us
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        ),
    ):
        from unittest.mock import patch

        import ray
        from ray._private import ray_constants, utils

        # Without this file in its home, Ray asks cloud metadata services where it runs, usage statistics or not.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with (
                temporary_environment(HOME=str(scratch)),
                patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # in case Ray was imported earlier
                # Where ray[default] is installed, Ray would start its metrics and job servers.
                patch.object(utils, "get_dashboard_dependency_error", ImportError),
            ):
                _init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources={"TPU": 0},
                    object_store_memory=object_store_bytes,
                    include_dashboard=False,
                    _temp_dir=str(scratch),
                )
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _leaving_ray_as_found() -> Iterator[None]:
    """Ray keeps what it has read of the environment, which would break a later `ray.init` of the caller's."""
    imported = "ray" in sys.modules
    try:
        yield
    finally:
        from ray._private import ray_constants as constants

        _read_environment_again()
        if not imported:
            usual = not constants.IS_WINDOWS_OR_OSX
            constants.ENABLE_RAY_CLUSTER = constants.env_bool(constants.ENABLE_RAY_CLUSTERS_ENV_VAR, usual)


def _read_environment_again() -> None:
    import ray

    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    ray._raylet.Config.initialize("")


def _init(**options: Any) -> None:
    import ray

    _read_environment_again()  # an earlier connection may have had another token
    on_sigterm = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray's handler would skip the clean-up
        signal.signal(signal.SIGTERM, on_sigterm)
