"""Metrics of binary labels, exact however the rows are divided among ranks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from math import isfinite, isnan
from typing import Any, NamedTuple

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.metrics.curves import score_bins
from rec_dist.metrics.estimates import Codes, Estimate, Floats
from rec_dist.metrics.figures import Figures, counted, title
from rec_dist.metrics.scores import ClickEstimates, Scores, entropy

_ORDER = ("auc", "gauc", "gauc_equal", "logloss", "normalised_entropy", "calibration", "pr_auc", "accuracy")
_UNBOUNDED = ("logloss", "calibration")
_ROC_POINTS = 200


class Decile(NamedTuple):
    number: int  # from 1, the lowest scores
    share: float  # of the weight: a tenth, but for ties
    predicted: float
    observed: float


@dataclass(frozen=True)
class BinaryMetrics(Figures):
    groups: int | None = None
    deciles: tuple[Decile, ...] = ()
    roc: tuple[tuple[float, float], ...] = ()  # shares of the negatives and of the positives above a score
    slices: dict[str, list[tuple[str, "BinaryMetrics"]]] = field(default_factory=dict)  # by column; with their values

    @property
    def auc(self) -> float | None:
        return self.values.get("auc")

    @property
    def gauc(self) -> float | None:
        return self.values.get("gauc")

    @property
    def logloss(self) -> float:
        loss = self["logloss"]
        return float("nan") if loss is None else loss

    @property
    def headline(self) -> list[str]:
        return [name for name in ("auc", "gauc", "logloss") if name in self.values]

    @property
    def extent(self) -> str:
        return counted(self.rows, "row") + (f" in {counted(self.groups, 'group')}" if self.groups else "")

    def __str__(self) -> str:
        figures = ", ".join(f"{title(name)} {self.text(name)}" for name in self.headline)
        return f"{figures} on {self.extent}" + (", all of one class" if self.auc is None else "")

    def cost(self, monitor: str) -> float:
        return -self.auc if monitor == "auc" and self.auc is not None and isfinite(self.logloss) else self.logloss

    def as_dict(self) -> dict[str, Any]:
        slices = {
            column: [{"value": value} | metrics.as_dict() for value, metrics in parts]
            for column, parts in self.slices.items()
        }
        optional = {"groups": self.groups, "deciles": [part._asdict() for part in self.deciles], "slices": slices}
        return super().as_dict() | {name: value for name, value in optional.items() if value}


def headline_metrics(scores: Scores, ranks: Ranks) -> BinaryMetrics:
    """AUC, logloss and any GAUC: all that validation needs."""
    estimates = ClickEstimates.of(scores, ranks)
    return _summaries(estimates, estimates.headline())[0]


def all_metrics(scores: Scores, ranks: Ranks, click_rate: float) -> BinaryMetrics:
    """`click_rate` is that of the training rows, whose entropy normalises the logloss."""
    estimates = ClickEstimates.of(scores, ranks)
    [metrics], [bins] = _full_summaries(estimates, click_rate, _ROC_POINTS)
    if metrics.auc is None:
        return metrics
    above = np.cumsum(bins[bins.any(1), :2][::-1], axis=0)
    return replace(metrics, roc=((0.0, 0.0), *map(tuple, (above / above[-1]).tolist())))


def sliced_metrics(scores: Scores, slices: Codes, ranks: Ranks, click_rate: float) -> dict[int, BinaryMetrics]:
    """The metrics of each number that occurs in `slices`, those with most rows first."""
    count = 1 + int(max(ranks.gather(slices.max(initial=0))))
    rows = ranks.sum_array(np.bincount(slices, minlength=count))
    present = np.argsort(-rows, kind="stable")[: np.count_nonzero(rows)]
    places = np.zeros(count, np.int32)
    places[present] = np.arange(len(present))
    estimates = ClickEstimates.of(scores, ranks, places[slices], len(present))
    return dict(zip(present.tolist(), _full_summaries(estimates, click_rate, 10)[0], strict=True))


def _full_summaries(estimates: ClickEstimates, click_rate: float, bins: int) -> tuple[list[BinaryMetrics], Floats]:
    summaries = _summaries(estimates, chain(estimates.headline(), estimates.further()), entropy(click_rate))
    binned = score_bins(estimates.sweep, bins)
    tenths = binned.reshape(len(binned), 10, -1, 3).sum(2).tolist()
    return [replace(metrics, deciles=_deciles(own)) for metrics, own in zip(summaries, tenths, strict=True)], binned


def _summaries(
    estimates: ClickEstimates, named: Iterable[tuple[str, Estimate]], base_entropy: float | None = None
) -> list[BinaryMetrics]:
    sample = estimates.sample
    rows = sample.sums().astype(int).tolist()
    if not any(rows):
        raise UserError("all the rows to evaluate have weight 0")
    values, intervals = {}, {}
    for name, estimate in named:
        values[name], intervals[name] = estimate.values, estimate.intervals(share=name not in _UNBOUNDED)
        if name == "logloss" and base_entropy is not None:
            scale = 1 / base_entropy if base_entropy else np.nan
            scaled = replace(estimate, values=estimate.values * scale, influence=estimate.influence * scale)
            values["normalised_entropy"], intervals["normalised_entropy"] = scaled.values, scaled.intervals(share=False)
    groups = [None] * len(rows) if sample.groups is None else sample.clusters[0].sums().astype(int).tolist()
    defined = {name: [None if isnan(x) else x for x in values[name].tolist()] for name in _ORDER if name in values}
    return [
        BinaryMetrics(
            rows[at],
            {name: column[at] for name, column in defined.items()},
            groups[at],
            intervals={name: intervals[name][at] for name in defined},
        )
        for at in range(len(rows))
    ]


def _deciles(tenths: list[list[float]]) -> tuple[Decile, ...]:
    total = sum(others + clicks for others, clicks, _ in tenths)
    return tuple(
        Decile(number, weight / total, predicted / weight, clicks / weight)
        for number, (others, clicks, predicted) in enumerate(tenths, 1)
        if (weight := others + clicks)
    )
