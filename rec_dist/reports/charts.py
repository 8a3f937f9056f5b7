"""What the page's plots show, and the scales that place it. The template draws them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rec_dist.metrics.estimates import Interval

_MOST_POINTS = 250
_MOST_TICKS = 6


class Point(NamedTuple):
    x: float
    y: float
    interval: Interval | None = None
    kept: bool = False  # the checkpoint that the run scores with


class Series(NamedTuple):
    name: str
    colour: int | str  # a run's number, or a baseline's name
    points: Sequence[Point]


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]

    @classmethod
    def over(cls, values: Iterable[float]) -> Self:
        """With round ticks, the outermost of which enclose the values."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= 1e-9 * abs(high):
            low, high = low - abs(low) / 10, high + (abs(high) / 10 or 1)
        power = 10 ** math.floor(math.log10((high - low) / _MOST_TICKS))
        step = next(n * power for n in (1, 2, 5, 10, 20) if n * power * _MOST_TICKS >= high - low)
        return cls([n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)])

    def place(self, value: float, start: float, stop: float) -> float:
        return round(start + (stop - start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)

    def label(self, tick: float) -> str:
        scale, unit = next((pair for pair in [(1e6, "M"), (1e3, "k")] if self.ticks[-1] >= 2 * pair[0]), (1, ""))
        decimals = max(0, -math.floor(math.log10((self.ticks[1] - self.ticks[0]) / scale) + 1e-9))
        return f"{tick / scale:.{decimals}f}{unit}" if tick else "0"


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    dots: bool = False
    diagonal: bool = False  # both axes then have one scale
    from_zero: bool = False

    def __bool__(self) -> bool:
        return any(series.points for series in self.series)

    @cached_property
    def x(self) -> Axis:
        return self.y if self.diagonal else Axis.over([0, *(point.x for point in self._points)])

    @cached_property
    def y(self) -> Axis:
        values = [y for point in self._points for y in (point.y, *(point.interval or ()))]
        return Axis.over([*values, *[0] * self.from_zero, *(point.x for point in self._points if self.diagonal)])

    @property
    def _points(self) -> list[Point]:
        return [point for series in self.series for point in series.points]


def thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Means of neighbours, so that a long run makes no larger page."""
    if len(points) <= _MOST_POINTS:
        return points
    return [Point(*part.mean(0).tolist()) for part in np.array_split([point[:2] for point in points], _MOST_POINTS)]
