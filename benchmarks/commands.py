"""Running rec-dist and its peers, under equal conditions.

On Linux a command's peak memory counts that of the process which starts it, so a script that reads it stays small.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile

HERE = Path(__file__).resolve().parent
REC_DIST = [sys.executable, "-m", "rec_dist"]
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", HERE.parent / ".venv-peers/bin/python")
# Both sides keep their heap, so that neither pays page faults for its temporaries.
ENVIRONMENT = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(4 << 30), "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(
    [str(HERE), str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
)


class CommandError(Exception):
    pass


def start(*command, **options):
    options = {"env": ENVIRONMENT, "stdout": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(list(map(str, command)), **options)


def run(*command, **options):
    """The command's output, wall seconds and peak memory in GB."""
    began = time.perf_counter()
    with TemporaryFile("w+") as log:
        process = start(*command, stderr=log, **options)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise CommandError(f"{command} failed:\n{output}{log.read()}")
    return output, time.perf_counter() - began, usage.ru_maxrss / 1e6


def last_json(*command, **options):
    return json.loads(run(*command, **options)[0].splitlines()[-1])


def peer_script(module):
    return [PEERS_PYTHON, "-m", f"peers.{module}"]


def sets(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


class Tool(AbstractContextManager):
    """A process that stays, and calls this folder's functions on request, so that imports are paid for once."""

    def __init__(self, python=sys.executable):
        self._python, self._process = python, None

    def __call__(self, function, **arguments):
        self._process = self._process or start(self._python, __file__, stdin=subprocess.PIPE)
        print(json.dumps([function, arguments], default=str), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        self.close()
        raise CommandError(f"{function} failed, with {arguments}")

    def close(self):
        """Its next call starts afresh."""
        if self._process:
            self._process.communicate()
        self._process = None

    def __exit__(self, *_):
        self.close()


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the peers print as they please
    for function, arguments in map(json.loads, sys.stdin):
        module, name = function.rsplit(".", 1)
        print(json.dumps(getattr(import_module(module), name)(**arguments)), file=answers, flush=True)


if __name__ == "__main__":
    serve()
