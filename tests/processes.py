"""rec-dist as a command, with an eye on every process that it starts."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

# An address and a default route that lead nowhere, for Ray or gloo to prefer if they were left to choose.
_NETWORK = """ip link set lo up && ip link add near type veth peer name far && ip link set far up &&
    ip address add 192.0.2.1/24 dev near && ip link set near up && ip route add default dev near && exec "$@" """
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", _NETWORK, "sh"]
HEEDING = ["env", "--default-signal"]  # under nohup, or in the background, the tests pass on ignored signals


def as_settings(**settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def ray_workers(processes):
    return [process for process in processes if "RayTrainWorker" in " ".join(process.info["cmdline"] or ())]


def eventually(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true"
        time.sleep(0.01)
    return found


class Command:
    """By default, in a network namespace of its own."""

    def __init__(self, *words, place=ISOLATED, wrapper=(), python=(sys.executable,), **environment):
        self._mark, self._heard, self._folder = str(uuid.uuid4()), 0, TemporaryDirectory()
        with Path(self._folder.name, "out").open("w") as out, Path(self._folder.name, "error").open("w") as error:
            self.process = subprocess.Popen(
                [*place, *HEEDING, *wrapper, *python, "-m", "rec_dist", *map(str, words)],
                env=os.environ | environment | {"TEST_MARK": self._mark, "SPT_NOENV": "1", "CUDA_VISIBLE_DEVICES": ""},
                stdout=out,
                stderr=error,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def out(self):
        return Path(self._folder.name, "out").read_text()

    @property
    def error(self):
        return Path(self._folder.name, "error").read_text()

    @property
    def driver(self):
        return next(process for process in self.processes() if process.info["cmdline"][1:3] == ["-m", "rec_dist"])

    def processes(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [process for process in everyone if (process.info["environ"] or {}).get("TEST_MARK") == self._mark]

    def wait_for(self, text):
        """Until standard error has `text`, after what was last waited for."""
        eventually(lambda: self.process.poll() is not None or text in self.error[self._heard :])
        assert text in self.error[self._heard :], f"the command ended without printing {text!r}:\n{self.error}"
        self._heard = self.error.index(text, self._heard) + len(text)

    def finish(self, seconds=400):
        """Wait until the command, and every process that it started, has ended."""
        with self:
            self.process.wait(seconds)
            assert not psutil.wait_procs(self.processes(), timeout=3)[1], "processes were left behind"
        return self.process.returncode

    def result(self, seconds=400):
        assert self.finish(seconds) == 0, self.error
        return json.loads(self.out)
