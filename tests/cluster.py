"""Ray nodes that are as far apart as one machine allows: each has its own network, processes, host name and /tmp.

A bridge in this process's network namespace joins them, and nothing leads out of it. They share the installed code, and
an S3 server on the bridge.
"""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from processes import Command, eventually, ray_workers
from s3_server import S3Server

import rec_dist

_BRIDGE, _STORE, _HEAD = "nodes", "192.0.2.1", "192.0.2.10"
ADDRESS = f"{_HEAD}:6379"
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_CODE = {Path(rec_dist.__file__).parent.parent, Path(sys.prefix), Path(sys.base_prefix)}
_KEPT = [shlex.quote(str(path.relative_to("/tmp"))) for path in sorted(_CODE) if path.is_relative_to("/tmp")]
# The working directory stays in the old /tmp. As on Debian, the host's name resolves to a loopback address.
_BOOT = f"""
set -e
cd /tmp; mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm
for kept in {" ".join(_KEPT)}; do
    mkdir -p "/tmp/$kept"; mount --no-canonicalize --rbind "./$kept" "/tmp/$kept"
done
cd /; hostname "$1"; ip link set lo up
printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n' "$1" >/tmp/hosts; mount --bind /tmp/hosts /etc/hosts
touch /tmp/resolv.conf; mount --bind /tmp/resolv.conf /etc/resolv.conf
mkdir /tmp/home; echo {{}} >/tmp/home/ray_bootstrap_config.yaml
echo up
sleep infinity & wait
"""
_QUIET = {
    "HOME": "/tmp/home",  # with the file that keeps Ray from asking cloud metadata services
    "TMPDIR": "/tmp",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or `ray start` reports that it will not report
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray's agents look for a route to a public name server
    "RAY_worker_niceness": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# `ray start` alone must know better. Without a dashboard, it also does without the agents that feed one.
_RAY_START = """
import sys
from ray._private import ray_constants, services, utils
from ray.scripts.scripts import main

own_address, dashboard = sys.argv.pop(1), "--include-dashboard=true" in sys.argv
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda *_: own_address
if not dashboard:
    utils.get_dashboard_dependency_error = ImportError
main()
"""


def _run(command, prefix=()):
    subprocess.run([*prefix, *command.split()], check=True)


class Node:
    def __init__(self, number, token):
        self.name, self.address = f"node{number}", f"192.0.2.{10 + number}"
        self._unshare = subprocess.Popen([*UNSHARE, "sh", "-c", _BOOT, "sh", self.name], stdout=subprocess.PIPE)
        assert self._unshare.stdout.readline() == b"up\n"
        (first,) = psutil.Process(self._unshare.pid).children()
        self.root = Path(f"/proc/{first.pid}/root")
        variables = [f"{name}={value}" for name, value in (_QUIET | {"RAY_AUTH_TOKEN": token}).items()]
        self.enter = ["nsenter", f"--target={first.pid}", "--net", "--mount", "--uts", "--pid", "env", *variables]
        self._first = first
        _run(f"ip link add {self.name} master {_BRIDGE} up type veth peer name eth0 netns {first.pid}")
        _run(f"ip address add {self.address}/24 dev eth0", self.enter)
        _run("ip link set eth0 up", self.enter)

    def start_ray(self, *options):
        """With no keys to the store: only a driver has those."""
        own = [f"--node-ip-address={self.address}", "--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}']
        start = [sys.executable, "-c", _RAY_START, self.address, "start", "--object-store-memory=100000000"]
        keyless = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with (self.root / "tmp/start.log").open("w") as log:
            status = subprocess.call([*self.enter, *start, *own, *options], env=keyless, stdout=log, stderr=log)
        assert status == 0, (self.root / "tmp/start.log").read_text()

    @property
    def is_on(self):
        return self._unshare.poll() is None

    def processes(self):
        children = self._first.children(recursive=True)
        return [process for process in psutil.process_iter(["cmdline"]) if process in children]

    def workers(self):
        return ray_workers(self.processes())

    def power_off(self):
        """Its link goes first, so that nobody is told."""
        if self.is_on:
            _run(f"ip link delete {self.name}")
            self._unshare.kill()  # and with it, all in the namespace
            self._unshare.communicate()


class Cluster:
    def __init__(self, stack, store):
        self.store, self.nodes, self._stack, self._token = store, [], stack, secrets.token_hex(32)

    def add_node(self, *options, with_ray=True):
        node = Node(len(self.nodes), self._token)
        self._stack.callback(node.power_off)
        self.nodes.append(node)
        if with_ray:
            node.start_ray(*(options or [f"--address={ADDRESS}"]))
        return node

    def command(self, *words, node=None, **options):
        place = (node or self.nodes[0]).enter
        return self._stack.enter_context(Command(*words, place=place, **self.store.environment | options))

    def train(self, data, model, run, *words, **options):
        where = ["--address", ADDRESS, "--workers", 2]
        return self.command("train", data, "--model", model, "--out", run, *where, "--json", *words, **options)

    def submit(self, *words):
        """What `ray job submit` prints. The keys are in a file on the head, as they would be in a Kubernetes secret."""
        head, keys = self.nodes[0], self.store.environment
        (head.root / "tmp/keys").write_text("".join(f"export {name}={value}\n" for name, value in keys.items()))
        entrypoint = ["sh", "-c", '. /tmp/keys; exec "$@"', "sh", sys.executable, "-m", "rec_dist", *map(str, words)]
        ray = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--address=http://127.0.0.1:8265"]
        submitted = subprocess.run([*head.enter, *ray, "--", *entrypoint], capture_output=True, text=True, timeout=400)
        assert submitted.returncode == 0, submitted.stdout + submitted.stderr
        return submitted.stdout

    def workers(self):
        return [worker for node in self.nodes if node.is_on for worker in node.workers()]

    def wait_until_idle(self, seconds):
        eventually(lambda: not self.workers(), seconds)


@contextmanager
def two_nodes(folder, dashboard=False):
    """Each offers one CPU, so a job of two workers spans both."""
    with ExitStack() as stack:
        _run(f"ip link add {_BRIDGE} up type bridge")
        stack.callback(_run, f"ip link delete {_BRIDGE}")
        _run(f"ip address add {_STORE}/24 dev {_BRIDGE}")
        cluster = Cluster(stack, stack.enter_context(S3Server(folder, _STORE)))
        cluster.add_node("--head", f"--include-dashboard={str(dashboard).lower()}")
        cluster.add_node()
        yield cluster
