"""Exact metrics over all ranks."""

from rec_dist.metrics.binary import BinaryMetrics
from rec_dist.metrics.ranking import RankingMetrics

Metrics = BinaryMetrics | RankingMetrics
