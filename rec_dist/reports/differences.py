"""Paired tests: whether two runs differ on the same rows by more than the choice of those rows would explain."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtr

from rec_dist.metrics.estimates import Estimate, Interval

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    metric: str
    run: str
    against: str  # the better of the two
    difference: float  # the run's figure less the other's
    interval: Interval | None  # of 95%, for this pair alone
    p_value: float | None  # adjusted for the number of pairs; None if the rows are too few to tell
    beyond_noise: bool

    def __str__(self) -> str:
        if not self.difference:
            return "the same"
        if self.p_value is None:
            return f"{self.difference:+.4f} untested"
        chance = "p<0.001" if self.p_value < 0.001 else f"p={self.p_value:.{3 if self.p_value < 0.1 else 2}f}"
        return f"{self.difference:+.4f} {'worse' if self.beyond_noise else 'noise'}, {chance}"


def shortfall(metric: str, value: float) -> float:
    """Sorts figures from best to worst."""
    return value if metric == "logloss" else -value


def differences(metric: str, estimates: dict[str, Estimate]) -> list[Difference]:
    """Of each pair of runs. Of two with the same figure, the earlier counts as the better.

    The best run is known only afterwards, so Holm's rule allows for all the pairs.
    """
    defined = [run for run in estimates if np.isfinite(estimates[run].values[0])]
    pairs = list(combinations(sorted(defined, key=lambda run: shortfall(metric, estimates[run].values[0])), 2))
    tests = [_test(estimates[worse] - estimates[better]) for better, worse in pairs]
    adjusted = _holm([p_value for _, _, p_value in tests])
    return [
        Difference(metric, worse, better, gap, interval, None if np.isnan(p) else p, p < LEVEL)
        for (better, worse), (gap, interval, _), p in zip(pairs, tests, adjusted, strict=True)
    ]


def _test(gap: Estimate) -> tuple[float, Interval | None, float]:
    noise, value = gap.noise(), float(gap.values[0])
    if np.isnan(margin := float(noise.margins[0])):
        return value, None, np.nan if value else 1.0
    return value, (value - margin, value + margin), 2 * stdtr(noise.freedom[0], -abs(value) / noise.errors[0])


def _holm(p_values: list[float]) -> list[float]:
    order, adjusted = np.argsort(p_values), np.array(p_values)
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
