"""What the metrics of every task have in common."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Self

from rec_dist.core.schema import Schema
from rec_dist.metrics.estimates import Interval

_TITLES = {
    "auc": "AUC",
    "gauc": "GAUC",
    "gauc_equal": "GAUC, equal weights",
    "normalised_entropy": "normalised entropy",
    "pr_auc": "PR-AUC",
}


@dataclass(frozen=True)
class Origin:
    """The rows that a result came from."""

    split: str  # train, valid or test; or raw
    split_name: str | None = None  # how the prepared rows were divided, such as by time
    file: str | None = None  # of raw rows

    @classmethod
    def of(cls, schema: Schema, split: str) -> Self:
        return cls(split, schema.split_name)

    def __str__(self) -> str:
        return f"raw rows of {self.file}" if self.file else f"{self.split} ({self.split_name} split)"

    def as_dict(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}


@dataclass(frozen=True)
class Figures:
    rows: int
    values: Mapping[str, float | None]  # None is undefined
    _: KW_ONLY
    intervals: Mapping[str, Interval | None] = field(default_factory=dict)  # of 95%, where the rows can tell one
    origin: Origin | None = None

    def __getitem__(self, name: str) -> float | None:
        return self.values[name]

    def value_text(self, name: str) -> str:
        return "undefined" if self[name] is None else f"{self[name]:.4f}"

    def interval_text(self, name: str) -> str:
        return "[{:.4f}, {:.4f}]".format(*interval) if (interval := self.intervals.get(name)) else ""

    def text(self, name: str) -> str:
        return f"{self.value_text(name)} {self.interval_text(name)}".rstrip()

    def as_dict(self) -> dict[str, Any]:
        origin = self.origin.as_dict() if self.origin else {}
        return {**origin, "rows": self.rows, **self.values, "intervals": self.intervals}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def title(name: str) -> str:
    return _TITLES.get(name, name)
