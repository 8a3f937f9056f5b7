from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from rec_dist.core.ranks import Ranks
from rec_dist.metrics.binary import binary_metrics


def metrics_of_share(logits, labels, weights, cuts, ranks, report):
    mine = [torch.from_numpy(np.split(column, cuts)[ranks.rank]) for column in (logits, labels)]
    shares = None if weights is None else torch.from_numpy(np.split(weights, cuts)[ranks.rank])
    return binary_metrics(*mine, ranks, shares)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("case", range(9))
def test_metrics_equal_scikit_learn_on_label_sorted_rows_with_ties(pool, workers, case):
    rng = np.random.default_rng(case)
    labels = np.sort(np.r_[0, 1, rng.random(int(rng.integers(1, 3000))) < 0.3])
    logits = np.round(rng.normal(labels, 2), case % 3).astype(np.float32)
    cuts = np.sort(rng.integers(0, len(labels), workers - 1)) * (case > 0)  # case 0 leaves ranks empty
    weights = rng.lognormal(size=len(labels)) if case > 5 else None
    for metrics in pool.run(workers, partial(metrics_of_share, logits, labels, weights, cuts)):
        assert metrics.rows == len(labels)
        assert metrics.auc == pytest.approx(roc_auc_score(labels, logits, sample_weight=weights), abs=1e-12)
        assert metrics.logloss == pytest.approx(
            log_loss(labels, expit(logits.astype(float)), sample_weight=weights), abs=1e-12
        )


def test_one_class_has_no_auc():
    metrics = binary_metrics(torch.zeros(3), torch.ones(3), Ranks())
    assert metrics.auc is None
    assert metrics.logloss == pytest.approx(np.log(2))
    assert "undefined" in str(metrics)
