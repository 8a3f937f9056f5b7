"""How far training has come, and what validation has made of it."""

from dataclasses import dataclass

from rec_dist.core.records import Record
from rec_dist.engine.settings import TrainSettings
from rec_dist.metrics import Metrics


class Validation(Record):
    step: int
    metrics: Metrics
    scheduled: bool  # False when the run merely ended here


@dataclass(frozen=True)
class Schedule:
    """The learning-rate drop, early stopping and the best checkpoint. All follow from the validations so far."""

    settings: TrainSettings
    history: list[Validation]

    @property
    def best(self) -> Validation | None:
        return min(self.history, key=self._cost, default=None)

    @property
    def rate_factor(self) -> float:
        return self.settings.learning_rate_drop ** self._gains().count(False)

    @property
    def exhausted(self) -> bool:
        recent = self._gains()[-self.settings.patience :]
        return len(recent) == self.settings.patience and not any(recent)

    def _gains(self) -> list[bool]:
        """Whether each validation beat all before it. Unscheduled ones are left out, so a pause changes nothing."""
        gains, lowest = [], float("inf")
        for cost in (self._cost(validation) for validation in self.history if validation.scheduled):
            gains.append(cost < lowest)
            lowest = min(lowest, cost)
        return gains

    def _cost(self, validation: Validation) -> float:
        return validation.metrics.cost(self.settings.monitor)
