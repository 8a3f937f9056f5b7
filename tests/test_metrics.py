import tracemalloc
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score, roc_curve

from rec_dist import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.data.entries import as_lists
from rec_dist.metrics import curves, sweep
from rec_dist.metrics.binary import all_metrics, headline_metrics, sliced_metrics
from rec_dist.metrics.estimates import Noise
from rec_dist.metrics.ranking import ListJudge, RankedUsers
from rec_dist.metrics.scores import ClickEstimates, Scores

CLICK_RATE = 0.2


def taken(scores, rows):
    return Scores(*(None if column is None else column[rows] for column in scores))


def plain_metrics(scores):
    logits, labels, weights, groups = scores
    weights, chances = np.ones(len(labels)) if weights is None else weights, expit(logits.astype(float))
    both, loss = len(set(labels)) == 2, log_loss(labels, chances, sample_weight=weights, labels=[False, True])
    values = {
        "auc": roc_auc_score(labels, logits, sample_weight=weights) if both else None,
        "pr_auc": average_precision_score(labels, logits, sample_weight=weights) if both else None,
        "logloss": loss,
        "normalised_entropy": loss / stats.entropy([CLICK_RATE, 1 - CLICK_RATE]),
        "calibration": weights @ chances / (weights @ labels) if labels.any() else None,
        "accuracy": accuracy_score(labels, chances > 0.5, sample_weight=weights),
    }
    if groups is None:
        return values
    mixed = [rows for rows in (groups == group for group in set(groups)) if len(set(labels[rows])) == 2]
    aucs = [plain_auc(logits[rows], labels[rows], weights[rows]) for rows in mixed]
    return values | {
        "gauc": np.average(aucs, weights=[weights[rows].sum() for rows in mixed]) if mixed else None,
        "gauc_equal": np.mean(aucs) if mixed else None,
    }


def plain_auc(logits, labels, weights):
    wins = (1 + np.sign(logits[labels, None] - logits[~labels])) / 2
    return np.average(wins, weights=np.outer(weights[labels], weights[~labels]))


def plain_deciles(scores):
    logits, labels, weights, _ = scores
    weights = np.ones(len(labels)) if weights is None else weights
    middles = np.array([weights[logits < logit].sum() + weights[logits == logit].sum() / 2 for logit in logits])
    numbers = 1 + (10 * middles / weights.sum()).round(10).astype(int)
    columns = np.array([expit(logits.astype(float)), labels])
    return [
        [number, weights[rows].sum() / weights.sum(), *np.average(columns[:, rows], 1, weights[rows])]
        for number, rows in ((number, numbers == number) for number in np.unique(numbers))
    ]


def drawn_case(case):
    """Its bits choose weights and groups. Scores run from all distinct to all tied, and include -0.0."""
    rng = np.random.default_rng(case)
    size = int(rng.integers(2, 900)) | 1
    labels = np.sort(np.r_[True, False, rng.random(size) < 0.3])
    logits = np.round(rng.normal(labels, 2), [7, 1, 0, -2][case // 4 % 4]).astype(np.float32)
    weights = rng.lognormal(size=len(labels)) if case & 1 else None
    groups = rng.integers(-20, 20, len(labels)) * 3 << 40 if case & 2 else None
    slices = (30 ** rng.random(len(labels))).astype(np.int32) * 2
    order = np.argsort(logits) if case % 3 else np.arange(len(labels))
    return taken(Scores(logits, labels, weights, groups), order), slices


def metrics_of_share(scores, slices, cuts, range_rows, ranks, report):
    mine = np.split(np.arange(len(slices)), cuts)[ranks.rank]
    with patch.object(sweep, "RANGE_ROWS", range_rows):
        scores = taken(scores, mine)
        return all_metrics(scores, ranks, CLICK_RATE), sliced_metrics(scores, slices[mine], ranks, CLICK_RATE)


@pytest.mark.parametrize("case", range(16))
def test_metrics_and_slices_equal_plain_ones_however_rows_are_divided(pool, case):
    scores, slices = drawn_case(case)
    whole, parts = metrics_of_share(scores, slices, [], 1 << 16, Ranks(), None)
    assert list(parts) == sorted(set(slices), key=lambda value: (-(slices == value).sum(), value))
    for rows, metrics in [(slices > 0, whole), *((slices == value, parts[value]) for value in parts)]:
        assert metrics.rows == rows.sum()
        assert metrics.values == pytest.approx(plain_metrics(taken(scores, rows)), abs=1e-11)
        np.testing.assert_allclose(metrics.deciles, plain_deciles(taken(scores, rows)), atol=1e-11)
    corners = np.array(
        roc_curve(scores.labels, scores.logits, sample_weight=scores.weights, drop_intermediate=False)[:2]
    )
    assert all(np.abs(corners.T - point).sum(1).min() < 1e-11 for point in whole.roc)

    for workers in (1, 2, 3):
        cuts = np.sort(np.random.default_rng(case).integers(0, len(slices), workers - 1)) * (case % 5 > 0)
        for shared, shared_parts in pool.run(workers, partial(metrics_of_share, scores, slices, cuts, 150)):
            for found, alone in zip([shared, *shared_parts.values()], [whole, *parts.values()], strict=True):
                assert (found.rows, found.groups) == (alone.rows, alone.groups)
                assert found.values == pytest.approx(alone.values, abs=1e-11)
                np.testing.assert_allclose(found.deciles, alone.deciles, atol=1e-11)
                for name, interval in alone.intervals.items():
                    assert found.intervals[name] == (interval and pytest.approx(interval, rel=1e-4, abs=1e-7))


@pytest.mark.parametrize("label", [False, True])
def test_one_class_is_undefined(label):
    metrics = all_metrics(Scores(np.zeros(3, np.float32), np.full(3, label), None, np.arange(3)), Ranks(), 0.0)
    assert [metrics[name] for name in ("auc", "gauc", "pr_auc", "normalised_entropy")] == [None] * 4
    assert metrics.logloss == pytest.approx(np.log(2))
    assert not any(metrics.intervals.values())
    assert "AUC undefined" in str(metrics)


def test_no_rows_are_refused():
    with pytest.raises(UserError, match="weight 0"):
        headline_metrics(Scores(np.zeros(0, np.float32), np.zeros(0, bool)), Ranks())


def memory_for_auc(rows, tied, ranks, report):
    """Rank 0 has few rows, and the lowest scores of all."""
    rng = np.random.default_rng(ranks.rank)
    size = rows if ranks.rank else 100
    logits = np.where(rng.random(size) < tied, -9, rng.normal(size=size)).astype(np.float32)
    scores = Scores(logits, rng.random(size) < 0.3)
    tracemalloc.start()
    with patch.object(sweep, "RANGE_ROWS", 4096):
        curves.auc(ClickEstimates.of(scores, ranks).sweep)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("tied", [0, 0.9])
def test_no_rank_takes_in_the_others_scores(pool, tied):
    rows = 500_000
    assert pool.run(3, partial(memory_for_auc, rows, tied))[0] < 4 * rows / 2


def simulated(rng, samples, groups, group_rows, base, weighted):
    """Rows of many samples. A group's rows share a click rate, and a quirk of the model."""
    owners = np.arange(samples * groups).repeat(rng.integers(1, 2 * group_rows, samples * groups))
    taste, quirk = rng.normal(size=(2, samples * groups))[:, owners]
    signal = base + rng.normal(size=len(owners))
    labels = rng.random(len(owners)) < expit(signal + taste)
    weights = rng.uniform(0.2, 3, len(owners)) if weighted else None
    scores = Scores((signal + quirk / 2).astype(np.float32), labels, weights, owners if group_rows > 1 else None)
    return scores, (owners // groups).astype(np.int32)


def coverage(truth, samples, name):
    return np.mean([low <= truth[name] <= high for low, high in (metrics.intervals[name] for metrics in samples)])


@pytest.mark.parametrize(
    ("groups", "group_rows", "base", "weighted"),
    [(600, 1, -1, False), (600, 1, -1, True), (1500, 1, -4.5, False), (60, 15, -1, True)],
    ids=["plain", "weighted", "rare clicks", "grouped"],
)
def test_intervals_cover_the_truth_95_times_in_100(groups, group_rows, base, weighted):
    scores, samples = simulated(np.random.default_rng(0), 1500, groups, group_rows, base, weighted)
    truth = all_metrics(scores, Ranks(), CLICK_RATE)
    found = sliced_metrics(scores, samples, Ranks(), CLICK_RATE).values()
    covered = {name: coverage(truth, found, name) for name in truth.values}
    assert all(0.93 < share < 0.975 for share in covered.values()), covered
    if group_rows > 1:
        ungrouped = sliced_metrics(scores._replace(groups=None), samples, Ranks(), CLICK_RATE).values()
        assert coverage(truth, ungrouped, "logloss") < 0.9


def test_ranking_intervals_cover_the_truth_95_times_in_100():
    rng, samples, users = np.random.default_rng(0), 800, 300
    lengths = rng.integers(1, 6, samples * users)
    judge = ListJudge(None)
    judge.add(10, np.tile(np.arange(1, 11), (len(lengths), 1)), as_lists(lengths, rng.integers(1, 150, lengths.sum())))
    by_user, found = judge.values(), []
    for sample in np.split(np.arange(len(lengths)), samples):
        own = {name: values[sample] for name, values in by_user.items()}
        found.append(RankedUsers(own, {}, "recall@10").metrics(Ranks()))
    truth = {name: values.mean() for name, values in by_user.items()}
    covered = {name: coverage(truth, found, name) for name in truth}
    assert all(0.93 < share < 0.975 for share in covered.values()), covered


def test_the_auc_interval_is_delongs():
    rng = np.random.default_rng(0)
    labels = np.arange(800) < 400
    logits = np.round(rng.normal(labels), 1).astype(np.float32)
    wins = (1 + np.sign(logits[labels, None] - logits[~labels])) / 2
    variance = wins.mean(0).var(ddof=1) / 400 + wins.mean(1).var(ddof=1) / 400
    estimate = dict(ClickEstimates.of(Scores(logits, labels), Ranks()).headline())["auc"]
    assert estimate.noise().errors == pytest.approx([variance**0.5], rel=1e-5)


def test_influence_is_the_slope_in_a_rows_weight():
    scores = drawn_case(5)[0]
    estimates = ClickEstimates.of(scores, Ranks())
    for name, estimate in [*estimates.headline(), *estimates.further()]:
        for row in range(0, len(scores.labels), len(scores.labels) // 4):
            heavier = scores.weights * (1 + 1e-5 * (np.arange(len(scores.labels)) == row))
            slope = (plain_metrics(scores._replace(weights=heavier))[name] - estimate.values[0]) / 1e-5
            assert estimate.influence[row] == pytest.approx(slope, rel=1e-3, abs=1e-8)


def test_margins_follow_students_distribution():
    freedom = np.array([1, 1.5, 2, 5, 30, 1e6])
    assert Noise(np.ones(6), freedom).margins == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.005)
