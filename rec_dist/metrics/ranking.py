"""Metrics of ranked lists, averaged over the users of all ranks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.metrics.estimates import Estimate, Floats, Sample
from rec_dist.metrics.figures import Figures, counted

KGAT_DEPTH = 100


@dataclass(frozen=True)
class ListFigures(Figures):
    """One ranker's. Its rows are users."""

    values: dict[str, float]  # by names such as recall@50

    def __getitem__(self, name: str) -> float:
        return self.values[name]


@dataclass(frozen=True)
class RankingMetrics(ListFigures):
    popularity: ListFigures  # of recommending the most frequent training items to everyone
    watched: str
    bpr_mf: ListFigures | None = None  # of KGAT's baseline

    def __str__(self) -> str:
        name = self.watched
        baselines = ", ".join(f"{baseline}: {own.value_text(name)}" for baseline, own in self.baselines.items())
        return f"{name} {self.text(name)} ({baselines}) on {self.extent}"

    @property
    def headline(self) -> list[str]:
        return [self.watched.replace("recall", name) for name in ("recall", "ndcg", "hit")]

    @property
    def extent(self) -> str:
        return counted(self.rows, "user")

    @property
    def baselines(self) -> dict[str, ListFigures]:
        return {"popularity": self.popularity} | ({"bpr_mf": self.bpr_mf} if self.bpr_mf else {})

    def cost(self, monitor: str) -> float:
        return -self[self.watched]

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {name: figures.as_dict() for name, figures in self.baselines.items()}


class RankedUsers(NamedTuple):
    """Each metric for each of one rank's users."""

    values: dict[str, Floats]
    popularity: dict[str, Floats]
    watched: str

    def estimates(self, ranks: Ranks) -> dict[str, Estimate]:
        return _means(self.values, ranks)

    def metrics(self, ranks: Ranks) -> RankingMetrics:
        users = int(sum(ranks.gather(len(self.values[self.watched]))))
        if not users:
            raise UserError("no user is left to evaluate: each held-out item is one that its user has had before")
        ours, popularity = (_figures(users, _means(by_user, ranks)) for by_user in (self.values, self.popularity))
        return RankingMetrics(users, ours.values, popularity, self.watched, intervals=ours.intervals)


class ListJudge:
    """Collects the metrics of one ranker's lists, user by user."""

    def __init__(self, categories: NDArray[np.int32] | None) -> None:
        self._categories = categories
        self._parts: dict[str, list[Floats]] = defaultdict(list)

    def add(
        self, cutoff: int, ranked: NDArray[np.integer], targets: Any, deeper: NDArray[np.integer] | None = None
    ) -> None:
        """`ranked` is [users, at most `cutoff`], and `targets` an Arrow list for each. Users with none are skipped.

        With `deeper`, the lists to `KGAT_DEPTH`, the published variant of NDCG is KGAT's and not ComiRec's.
        """
        lengths, users = np.diff(targets.offsets.to_numpy()), np.arange(len(ranked))
        wanted = np.unique(users.repeat(lengths) << 32 | targets.flatten().to_numpy())
        real = lengths > 0
        relevant = np.isin(users[:, None] << 32 | ranked, wanted)[real]
        best = np.minimum(np.bincount(wanted >> 32, minlength=len(users)), cutoff)[real]
        ranks, hits = np.arange(1, ranked.shape[1] + 1), relevant.sum(1)
        gains = 1 / np.log2(ranks + 1)
        ideal, earned = np.cumsum(gains), (relevant * gains).sum(1)
        variant, reached = "comirec_ndcg", hits
        if deeper is not None:
            variant, reached = "kgat_ndcg", np.isin(users[:, None] << 32 | deeper, wanted)[real].sum(1)
        values = {
            "hit": hits > 0,
            "recall": hits / lengths[real],
            "precision": hits / cutoff,
            "ndcg": earned / ideal[best - 1],
            variant: earned / ideal[np.minimum(reached, cutoff) - 1],
            "map": (relevant * relevant.cumsum(1) / ranks).sum(1) / best,
        }
        if self._categories is not None and len(ranks) > 1:
            values["diversity"] = _share_of_unlike_pairs(self._categories[ranked[real]])
        for name, value in values.items():
            self._parts[f"{name}@{cutoff}"].append(value)

    def values(self) -> dict[str, Floats]:
        return {name: np.concatenate(parts, dtype=float) for name, parts in self._parts.items()}


def _means(by_user: dict[str, Floats], ranks: Ranks) -> dict[str, Estimate]:
    return {name: Sample(ranks, len(values)).ratio(values) for name, values in by_user.items()}


def _figures(users: int, means: dict[str, Estimate]) -> ListFigures:
    intervals = {name: mean.intervals(share=True)[0] for name, mean in means.items()}
    return ListFigures(users, {name: float(mean.values[0]) for name, mean in means.items()}, intervals=intervals)


def _share_of_unlike_pairs(categories: NDArray[np.int32]) -> NDArray[np.float64]:
    ordered, places = np.sort(categories, axis=1), np.arange(categories.shape[1])
    run_starts = np.maximum.accumulate(places * (np.diff(ordered, axis=1, prepend=-1) != 0), axis=1)
    return np.asarray(1 - (places - run_starts).sum(1) / places.sum())
