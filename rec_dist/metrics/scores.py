"""One rank's scored rows, and the estimates that follow from them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.ranks import Ranks
from rec_dist.metrics import curves
from rec_dist.metrics.estimates import Codes, Estimate, Floats, Sample, undefined_is_nan
from rec_dist.metrics.sweep import Sweep

_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


class Scores(NamedTuple):
    logits: NDArray[np.float32]
    labels: NDArray[np.bool_]
    weights: Floats | None = None  # all above 0
    groups: Codes | None = None

    @classmethod
    def joined(cls, parts: Iterable[Iterable[Any]]) -> Self:
        columns: list[Any] = [
            None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)
        ]
        return cls(*columns)


@dataclass(frozen=True)
class ClickEstimates:
    scores: Scores
    sample: Sample

    @classmethod
    def of(cls, scores: Scores, ranks: Ranks, slices: Codes | None = None, slice_count: int = 1) -> Self:
        """Each rank passes its own rows, which may be none."""
        if scores.groups is not None:
            *columns, slices = dealt_by(scores.groups, ranks, *scores, slices)
            scores = Scores(*columns)
        return cls(scores, Sample(ranks, len(scores.logits), slices, slice_count, scores.groups))

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep(self.scores.logits, self.scores.labels, self.scores.weights, self.sample)

    def headline(self) -> Iterator[tuple[str, Estimate]]:
        """What training watches. They come one at a time, as each holds a number for every row."""
        yield "auc", self._on_rarer_class(curves.auc(self.sweep))
        yield "logloss", self._mean(_losses(self.scores))
        if self.scores.groups is not None:
            yield from self._group_aucs()

    def further(self) -> Iterator[tuple[str, Estimate]]:
        logits, labels = self.scores[:2]
        yield "pr_auc", self._on_rarer_class(curves.pr_auc(self.sweep))
        yield "accuracy", self._mean((logits > 0) == labels)
        predicted, observed = self._weighted(curves.probabilities(logits)), self._weighted(labels)
        yield "calibration", self._on_rarer_class(self.sample.ratio(predicted, observed))

    def _group_aucs(self) -> Iterator[tuple[str, Estimate]]:
        """Each group is a slice of this rank's own rows. Only groups with both labels count."""
        groups, codes = self.sample.clusters
        sweep = Sweep(*self.scores[:3], Sample(Ranks(), self.sample.size, codes, groups.size))
        both = sweep.totals.all(0)
        aucs, weights = curves.auc(sweep).values[both], sweep.totals.sum(0)[both]
        counted = replace(groups, size=len(aucs), slices=None if groups.slices is None else groups.slices[both])
        yield "gauc", counted.ratio(aucs * weights, weights)
        yield "gauc_equal", counted.ratio(aucs)

    def _weighted(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.scores.weights is None else values * self.scores.weights

    def _mean(self, values: NDArray[Any]) -> Estimate:
        return self._on_rarer_class(self.sample.ratio(self._weighted(values), self.scores.weights))

    def _on_rarer_class(self, estimate: Estimate) -> Estimate:
        """Many rows with two clicks among them are still a small sample."""
        return replace(estimate, evidence=self._rarer_class_rows)

    @cached_property
    def _rarer_class_rows(self) -> Floats:
        clicks = self.sample.sums(self.scores.labels)
        return np.minimum(clicks, self.sample.sums() - clicks)


def dealt_by(keys: Codes, ranks: Ranks, *columns: NDArray[Any] | None) -> list[Any]:
    """Move rows between ranks, so that those with equal keys meet on one."""
    if ranks.size == 1:
        return list(columns)
    owners = ((keys.astype(np.uint64) * _SCRAMBLER >> np.uint64(32)) % np.uint64(ranks.size)).astype(np.uint16)
    order, route = np.argsort(owners, kind="stable"), ranks.route(np.bincount(owners, minlength=ranks.size))
    return [None if column is None else route(column[order]) for column in columns]


def entropy(rate: float) -> float:
    return -sum(share * math.log(share) for share in (rate, 1 - rate) if share)


@undefined_is_nan
def _losses(scores: Scores) -> Floats:
    against = scores.logits * (1 - 2 * scores.labels.view(np.int8))
    losses = np.exp(-np.abs(against), dtype=float)
    np.log1p(losses, out=losses)
    losses += np.maximum(against, 0)
    return losses
