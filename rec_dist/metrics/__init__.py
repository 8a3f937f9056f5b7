"""Exact metrics over all ranks."""

from rec_dist.core.ranks import Ranks
from rec_dist.metrics.binary import BinaryMetrics, headline_metrics
from rec_dist.metrics.ranking import RankedUsers, RankingMetrics
from rec_dist.metrics.scores import Scores

Outcomes = Scores | RankedUsers  # one rank's, row by row
Metrics = BinaryMetrics | RankingMetrics


def validation_metrics(outcomes: Outcomes, ranks: Ranks) -> Metrics:
    return headline_metrics(outcomes, ranks) if isinstance(outcomes, Scores) else outcomes.metrics(ranks)
