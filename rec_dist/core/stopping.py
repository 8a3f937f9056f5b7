"""Asking a job to save and end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rec_dist.core.errors import UserError

STOP = threading.Event()
"""Set it in the driver or in any one worker, and all ranks finish their step, save, and raise `Stopped`."""


class Stopped(UserError):  # noqa: N818 (nothing went wrong)
    """The job has ended on request, and lost nothing."""


def request_stop(*_: object) -> None:
    if not STOP.is_set():  # `set` takes a lock, which a second signal would find held
        STOP.set()


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone may handle signals
        yield
        return
    before = signal.signal(signal.SIGTERM, request_stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:  # a failed rank ignores it, to clean up in peace
            signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
