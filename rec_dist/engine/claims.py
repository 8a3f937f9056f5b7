"""One job at a time writes a RUN.

A job puts its claim in RUN/claims, and only then looks for others, so of two jobs at least one sees the other. A claim
is written once, and renewed by touching a file beside it: one that has been removed as expired never comes back.
"""

import fcntl
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import write_whole
from rec_dist.core.progress import Message, Report
from rec_dist.core.records import Record
from rec_dist.core.stopping import STOP
from rec_dist.core.storage import Location, remove_if_empty

CLAIMS = "claims"
_SECONDS = "REC_DIST_CLAIM_SECONDS"
_RENEWALS = 9  # in a claim's lifetime
_POLL_SECONDS = 1.0


class Holder(Record):
    host: str
    process: int
    seconds: float  # for which its claim lasts without being renewed


@dataclass(frozen=True)
class Claim:
    run: Location
    token: str

    @property
    def holds(self) -> bool:
        return self._file("json").is_file()

    def check(self) -> None:
        if not self.holds:
            raise UserError(f"this job has lost its claim on {self.run} to another, and writes nothing more there")

    @contextmanager
    def watched(self) -> Iterator[threading.Event]:
        """For a worker: pass on the driver's request to stop, and yield an event that says the claim seems lost."""
        doubt = threading.Event()

        def look() -> None:
            if self._file("stop").is_file():
                STOP.set()
            if not self.holds:
                doubt.set()

        with _repeating(look, _POLL_SECONDS):
            yield doubt

    def _file(self, kind: str) -> Location:
        return self.run / CLAIMS / f"{self.token}.{kind}"

    @property
    def _lock(self) -> Path:
        """On the holder's machine. It is locked for as long as the holder lives."""
        return Path(gettempdir(), f"rec-dist.claim-{self.token}")

    def _renew(self) -> None:
        self._file("alive").write_bytes(b"")

    def _remove(self) -> None:
        for path in (self._file("json"), self._file("alive"), self._file("stop"), self._lock):
            path.unlink(missing_ok=True)

    def _outlast(self, other: "Claim", report: Report) -> None:
        """Return once `other` is known to be dead, or has expired."""
        holder = Holder.model_validate_json(other._file("json").read_bytes())
        refusal = UserError(f"another job is training into {self.run}: process {holder.process} on {holder.host}")
        if holder.host == socket.gethostname() and other._lock.exists():
            if _is_locked(other._lock):
                raise refusal
            return
        renewed = other._file("alive").stat().st_mtime
        self._renew()
        left = renewed + holder.seconds - self._file("alive").stat().st_mtime  # both by the store's clock
        deadline = time.monotonic() + min(left, holder.seconds)
        if left > 0:
            report(Message(f"waiting up to {left:.0f} s to see whether the job on {holder.host} is still alive"))
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 4)
            if other._file("alive").stat().st_mtime != renewed:
                raise refusal


@contextmanager
def claimed(run: Location, report: Report) -> Iterator[Claim]:
    holder = Holder(host=socket.gethostname(), process=os.getpid(), seconds=_lifetime())
    claim = Claim(run, secrets.token_hex(8))

    def pass_on_stop() -> None:
        if STOP.is_set():
            claim._file("stop").write_bytes(b"")

    def release() -> None:
        with suppress(OSError):  # it will expire
            claim._remove()
            remove_if_empty(run / CLAIMS)
        claim._lock.unlink(missing_ok=True)

    with ExitStack() as stack:
        fcntl.flock(stack.enter_context(claim._lock.open("x")), fcntl.LOCK_EX)
        stack.callback(release)
        (run / CLAIMS).mkdir(parents=True, exist_ok=True)
        claim._renew()
        write_whole(claim._file("json"), holder.model_dump_json().encode())
        stack.enter_context(_repeating(claim._renew, holder.seconds / _RENEWALS))
        for other in {Claim(run, path.stem) for path in (run / CLAIMS).glob("*.json")} - {claim}:
            try:
                claim._outlast(other, report)
            except OSError:
                if other.holds:  # or else it has just ended
                    raise
            other._remove()
        stack.enter_context(_repeating(pass_on_stop, _POLL_SECONDS / 2))
        yield claim


def _lifetime() -> float:
    text = os.environ.get(_SECONDS, "90")
    with suppress(ValueError):
        if 2 <= float(text) < math.inf:  # S3 tells the time in whole seconds
            return float(text)
    raise UserError(f"{_SECONDS}={text}: expected a number of 2 or more")


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """In a thread, so that a slow store holds up no step."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(OSError):  # the store may be back by the next time
                action()

    thread = threading.Thread(target=repeat, name="claim", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
