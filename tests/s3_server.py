"""A real S3 server, SeaweedFS, that talks to nobody but its clients."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from random import sample

import pytest

BUCKET = "bucket"
_KEY, _SECRET = "test-key", "test-secret"
_LOOPBACK = "127.0.0.1"


def lacks(what):
    """CI has everything, so that no test is skipped there unnoticed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def require_own_namespace():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        lacks("S3 is tested in a network namespace without routes, which `make test` makes")


def find_weed():
    return shutil.which("weed", path=f"{Path(sys.prefix, 'seaweedfs', 'bin')}:{os.environ['PATH']}")


class S3Server:
    """Serves `s3://bucket` at `address`. `wrapper` is the command that enters the namespace to run in, if another."""

    def __init__(self, folder, address=_LOOPBACK, wrapper=()):
        # It also listens on /tmp/seaweedfs-ROLE-grpc-PORT.sock, which no network namespace keeps from other servers.
        port = next(port for port in sample(range(12000, 22000, 4), 100) if not _sockets(port))
        if not (weed := find_weed()):
            lacks("needs SeaweedFS: micromamba create -p .venv/seaweedfs -c conda-forge seaweedfs")
        folder.mkdir(parents=True, exist_ok=True)
        user = {"name": "test", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        options = {
            "dir": folder,
            "ip": _LOOPBACK,
            "ip.bind": _LOOPBACK,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.port": port + 1,
            "volume.port": port + 2,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "filer.port": port + 3,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.ip.bind": address,
            "s3.port": port,
            "s3.port.iceberg": 0,
            "s3.config": "users.json",
        }
        self._command = [*wrapper, weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        self._folder, self._wrapper, self._port = folder, wrapper, port
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}:{port}",
            "AWS_ENDPOINT_URL_S3": f"http://{address}:{port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_SESSION_TOKEN": "",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        self.start()
        try:
            self.wait()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Also after `stop`, with all that it held."""
        with (self._folder / "log").open("a") as log:
            environment = {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
            self._process = subprocess.Popen(self._command, cwd=self._folder, env=environment, stdout=log, stderr=log)

    def wait(self):
        """Until it takes writes."""
        command = [*self._wrapper, sys.executable, __file__]
        subprocess.run(command, env=os.environ | self.environment, check=True, timeout=120)
        time.sleep(16)  # a new master answers, but holds writes back for longer than some tests' claims live

    def stop(self):
        self._process.kill()
        self._process.wait()
        for path in _sockets(self._port):
            path.unlink()


def _sockets(port):
    return [path for own in range(port, port + 4) for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{own + 10000}.sock")]


def _make_bucket():
    from pyarrow.fs import S3FileSystem

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    host, port = endpoint.removeprefix("http://").split(":")
    while True:
        try:
            socket.create_connection((host, port)).close()
            store = S3FileSystem(
                endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True, allow_delayed_open=True
            )
            store.create_dir(BUCKET)
            with store.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(b"yes")
            return
        except OSError:
            time.sleep(0.1)


if __name__ == "__main__":
    _make_bucket()
