"""A run's logs: JSON lines, and the same numbers for TensorBoard."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rec_dist.core.outputs import staged_file
from rec_dist.core.progress import Message, Report
from rec_dist.core.storage import Location, files_under, name_within

_FILES = {"train": "training.jsonl", "valid": "metrics.jsonl"}
_TENSORBOARD = "tensorboard"
LOG_FILES = (*_FILES.values(), f"{_TENSORBOARD}/events.out.tfevents.*")

Entry = dict[str, Any]
Log = Callable[[str, Entry], None]
"""Takes `train` or `valid`, and an entry with a `step`."""


def read_log(run: Location, kind: str, last_step: int) -> list[Entry]:
    path, entries = run / _FILES[kind], []
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(ValueError):  # a crash may have cut the line short
            entries.append(json.loads(line))
    return [entry for entry in entries if entry["step"] <= last_step]


def no_log(kind: str, entry: Entry) -> None:
    """The log of every rank but the first."""


class RunLogs:
    """An object in S3 cannot grow, so there the logs are written on this machine, and uploaded with each checkpoint."""

    def __init__(self, run: Location, check_claim: Callable[[], None]) -> None:
        self._run, self._check_claim = run, check_claim
        self._scratch: Path | None = None

    @contextmanager
    def opened(self, step: int, report: Report) -> Iterator[Log]:
        with ExitStack() as stack:
            if isinstance(self._run, Path):
                folder = self._run
            else:
                folder = self._scratch = Path(stack.enter_context(TemporaryDirectory()))
            yield stack.enter_context(_open_log(self._run, folder, step, report))

    def publish(self) -> None:
        if self._scratch:
            self._check_claim()
            copies = {self._run / name_within(path, self._scratch): path for path in files_under(self._scratch)}
            for copy, path in copies.items():
                copy.write_bytes(path.read_bytes())
            for earlier in self._run.glob(LOG_FILES[-1]):
                if earlier not in copies:
                    earlier.unlink()


@contextmanager
def _open_log(run: Location, folder: Path, step: int, report: Report) -> Iterator[Log]:
    """Go on after `step`. What a broken job logged beyond it is dropped, as those steps are taken again."""
    with ExitStack() as stack:
        files, to_board = {}, _tensorboard(folder / _TENSORBOARD, stack, report)
        for kind, name in _FILES.items():
            entries = read_log(run, kind, step)
            with staged_file(folder / name, overwrite=True) as staging:
                staging.write_text("".join(map(_line, entries)))
            files[kind] = stack.enter_context((folder / name).open("ab", buffering=0))
            for entry in entries:
                to_board(kind, entry)

        def log(kind: str, entry: Entry) -> None:
            entry = entry | {"time": round(time.time(), 3)}
            files[kind].write(_line(entry).encode())
            to_board(kind, entry)

        yield log


def _line(entry: Entry) -> str:
    return json.dumps(entry) + "\n"


def _tensorboard(folder: Path, stack: ExitStack, report: Report) -> Log:
    """Start one event file in place of any others, so that every reader sees each point once."""
    try:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c
    except ImportError:
        report(Message("tensorboardX is not installed, so the run logs to JSON lines only"))
        return no_log
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    # tensorboardX's own writers either queue events in a thread or wait for the disk at each flush.
    file = stack.enter_context((folder / f"events.out.tfevents.{time.time_ns()}").open("wb", buffering=0))

    def write(**fields: Any) -> None:
        content = Event(**fields).SerializeToString()
        parts = len(content).to_bytes(8, "little"), content
        file.write(b"".join(part + masked_crc32c(part).to_bytes(4, "little") for part in parts))

    def log(kind: str, entry: Entry) -> None:
        scalars = [
            {"tag": f"{kind}/{name}", "simple_value": value}
            for name, value in entry.items()
            if isinstance(value, float) and name != "time"
        ]
        write(wall_time=entry.get("time"), step=entry["step"], summary={"value": scalars})

    write(wall_time=time.time(), file_version="brain.Event:2")
    return log
