"""Figures with their sampling noise.

A row's influence is what it adds to a figure's error, to first order. Independent clusters of rows add up in squares,
which gives the variance. Nothing is resampled, so an interval is the same on any number of ranks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.ranks import Ranks

Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.integer[Any]]
Interval = tuple[float, float]

# Student's 97.5% quantile, in powers of 1 / degrees of freedom. Training must run without SciPy.
_STUDENT_SERIES = (1.959963985, 2.372271230, 2.822498616, 2.555849680, 1.589534053, 0.7328982, 0.6720)
_ROUNDING = 1e-7  # of influences, which are float32

undefined_is_nan = np.errstate(divide="ignore", invalid="ignore", over="ignore")


@dataclass(frozen=True)
class Sample:
    """How this rank's rows fall into slices, which get a figure each, and into groups, which lie on one rank each."""

    ranks: Ranks
    size: int
    slices: Codes | None = None
    slice_count: int = 1
    groups: Codes | None = None

    def sums(self, values: NDArray[Any] | None = None) -> Floats:
        """By slice, over all ranks. Without `values`, the numbers of rows."""
        if self.slices is not None:
            return self.ranks.sum_array(np.bincount(self.slices, values, self.slice_count).astype(float))
        return self.ranks.sum_array(np.array([self.size if values is None else values.sum(dtype=float)], float))

    def by_row(self, by_slice: Floats) -> Floats:
        return by_slice.astype(np.float32)[0 if self.slices is None else self.slices]

    @undefined_is_nan
    def ratio(self, numerators: NDArray[Any], denominators: NDArray[Any] | None = None) -> "Estimate":
        """One sum over another or, without `denominators`, the mean."""
        totals = self.sums(denominators)
        values = np.where(totals > 0, self.sums(numerators) / totals, np.nan)
        expected = self.by_row(values) if denominators is None else self.by_row(values) * denominators
        return Estimate(values, np.subtract(numerators, expected, dtype=np.float32) / self.by_row(totals), self)

    @cached_property
    def clusters(self) -> tuple["Sample", Codes | None]:
        """The independent units, which are the groups within each slice or else the rows, and each row's unit."""
        if self.groups is None:
            return self, None
        codes, count = numbered(self.groups)
        if self.slices is None:
            return Sample(self.ranks, count), codes
        codes, count = numbered(codes.astype(np.int64) * self.slice_count + self.slices)
        slices = np.empty(count, self.slices.dtype)
        slices[codes] = self.slices
        return Sample(self.ranks, count, slices, self.slice_count), codes


class Noise(NamedTuple):
    errors: Floats  # standard errors by slice, or NaN where the rows cannot tell
    freedom: Floats  # their degrees of freedom

    @property
    def margins(self) -> Floats:
        """Half the width of a 95% interval."""
        return self.errors * np.polynomial.polynomial.polyval(1 / self.freedom, _STUDENT_SERIES)


@dataclass(frozen=True)
class Estimate:
    values: Floats  # by slice; NaN if undefined
    influence: Floats  # by row of the sample
    sample: Sample
    evidence: Floats | float = np.inf  # by slice, the rows that it rests on, if fewer than all

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference on the same rows. Noise that both figures share drops out."""
        return Estimate(self.values - other.values, self.influence - other.influence, self.sample, self.evidence)

    @undefined_is_nan
    def noise(self) -> Noise:
        clusters, codes = self.sample.clusters
        squares = np.square(self.influence if codes is None else np.bincount(codes, self.influence), dtype=float)
        count, variance = clusters.sums(), clusters.sums(squares)
        # Satterthwaite's rule: a variance that a few clusters dominate is itself less certain.
        unevenness = np.maximum(clusters.sums(np.square(squares, out=squares)) / variance**2 - 1 / count, 0)
        units = np.minimum(count, self.evidence)
        telling = (units > 1) & (variance > (_ROUNDING * self.values) ** 2)
        errors = np.where(telling, np.sqrt(variance * units / (units - 1)), np.nan)
        return Noise(errors, np.maximum(1, np.minimum(units - 1, 2 / unevenness)))

    @undefined_is_nan
    def intervals(self, share: bool) -> list[Interval | None]:
        """Symmetric in the log-odds of a `share` and in the logarithm of another figure, to stay within their range."""
        values, margins = self.values, self.noise().margins
        factors = np.exp(margins / values / (1 - values if share else 1)) ** np.array([[-1], [1]])
        ends = 1 / (1 + (1 / values - 1) / factors) if share else values * factors
        known = np.isfinite(ends).all(0) & (ends[0] < ends[1])
        return [(low, high) if sure else None for low, high, sure in zip(*ends.tolist(), known, strict=True)]


def numbered(keys: Codes) -> tuple[Codes, int]:
    """Each key's number, in order of first appearance, and how many differ."""
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy(), len(encoded.dictionary)
