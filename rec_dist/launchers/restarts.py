"""Which failures Ray Train answers by starting the workers again, and how the others reach the user."""

from collections.abc import Iterable

import torch
from ray.train import ControllerError, TrainingFailedError, WorkerGroupError
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerHealthCheckFailedError
from ray.train.v2._internal.execution.failure_handling import FailureDecision, FailurePolicy

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message
from rec_dist.launchers.channel import Channel, Running

_WOULD_RECUR = (UserError, OSError, ImportError, MemoryError, torch.OutOfMemoryError)


class EvictedError(Exception):
    """A worker was told to leave, and all have saved."""


class Restarts(FailurePolicy):
    """Ray Train's own policy would also retry a user's mistake."""

    def __init__(self, limit: int, channel: Channel) -> None:
        self._limit, self._channel, self._taken = limit, channel, 0

    def make_decision(self, training_failed_error: TrainingFailedError) -> FailureDecision:
        cause = first_cause(training_failed_error)
        hopeless = isinstance(training_failed_error, ControllerError) and not is_loss(cause)
        if hopeless or isinstance(cause, _WOULD_RECUR) or self._taken == self._limit:
            return FailureDecision.RAISE
        self._taken += 1
        self._channel.send(Running(False))
        self._channel.send(Message(f"{summary(training_failed_error)}: restart {self._taken} of {self._limit}"))
        return FailureDecision.RETRY


def first_cause(error: TrainingFailedError) -> Exception:
    """When one rank fails, the others do too, in their next collective."""
    if isinstance(error, ControllerError):
        return error.controller_failure
    causes: Iterable[Exception] = error.worker_failures.values() if isinstance(error, WorkerGroupError) else ()
    return min(causes, key=lambda cause: (not isinstance(cause, _WOULD_RECUR), not is_loss(cause)), default=error)


def is_loss(cause: Exception) -> bool:
    return isinstance(cause, WorkerHealthCheckFailedError | WorkerGroupStartupFailedError | EvictedError)


def summary(error: TrainingFailedError) -> str:
    cause = first_cause(error)
    if isinstance(cause, EvictedError):
        return str(cause)
    if is_loss(cause):
        return "a worker was lost"
    return f"a worker failed ({type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]})"
