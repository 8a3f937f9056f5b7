"""The figures that depend on the order of the scores: the areas under two curves, and bins of equal weight."""

import numpy as np

from rec_dist.metrics.estimates import Estimate, Floats, undefined_is_nan
from rec_dist.metrics.sweep import RunningSums, Sweep

_NUDGE = 1e-9  # so that rounding does not choose the bin of a tie whose middle is on an edge


@undefined_is_nan
def auc(sweep: Sweep) -> Estimate:
    """The chance that a positive outscores a negative, with ties as half. Its influence is DeLong's."""
    sample, (negatives, positives) = sweep.sample, sweep.totals
    wins, influence = np.zeros(sample.slice_count), np.empty(sample.size, np.float32)
    for ties in sweep:
        beaten = (ties.below + ties.weights / 2) / ties.totals
        ties.add_to(wins, beaten[0] * ties.weights[1])
        ties.tell_rows(influence, 1 - beaten[1], beaten[0])
    values = _where_both_classes(sweep, sample.ranks.sum_array(wins) / positives)
    influence -= sample.by_row(values)
    influence /= np.where(sweep.labels, sample.by_row(positives), sample.by_row(negatives))
    return Estimate(values, influence if sweep.weights is None else influence * sweep.weights, sample)


@undefined_is_nan
def pr_auc(sweep: Sweep) -> Estimate:
    """Average precision: the mean, over the positives, of the precision among the rows that score at least as high."""
    sample, positives, running = sweep.sample, sweep.totals[1], RunningSums(sweep.sample.ranks)
    sums, influence = np.zeros(sample.slice_count), np.empty(sample.size, np.float32)
    for ties in sweep:
        from_here = np.maximum(ties.totals - ties.below, ties.weights)  # rounding must not empty the last tie
        kept = from_here.sum(0)
        precision = from_here[1] / kept
        ties.add_to(sums, precision * ties.weights[1])
        # A row also moves the precision at each positive up to its own score.
        down, up = running(ties, np.array([precision, 1 - precision]) * ties.weights[1] / kept)
        ties.tell_rows(influence, -down, precision + up)
    values = _where_both_classes(sweep, sample.ranks.sum_array(sums) / positives)
    influence -= sweep.labels * sample.by_row(values)
    influence /= sample.by_row(positives)
    return Estimate(values, influence if sweep.weights is None else influence * sweep.weights, sample)


def score_bins(sweep: Sweep, bins: int) -> Floats:
    """[slices, bins, 3]: the weight of negatives, of positives, and of predicted clicks, from low scores to high.

    Bins have equal weight, but for ties, each of which lies whole in the bin of its middle.
    """
    sums = np.zeros((3, sweep.sample.slice_count * bins))
    for ties in sweep:
        weights = ties.weights.sum(0)
        places = bins * (ties.below.sum(0) + weights / 2) / ties.totals.sum(0) + _NUDGE
        cells = ties.slices.repeat(ties.lengths) * bins + np.clip(places, 0, bins - 1).astype(np.intp)
        for row, values in zip(sums, (*ties.weights, weights * probabilities(ties.logits)), strict=True):
            np.add.at(row, cells, values)
    return sweep.sample.ranks.sum_array(sums).T.reshape(-1, bins, 3)


@undefined_is_nan
def probabilities(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits, dtype=float))


def _where_both_classes(sweep: Sweep, shares: Floats) -> Floats:
    return np.where(sweep.totals.all(0), shares.clip(0, 1), np.nan)
