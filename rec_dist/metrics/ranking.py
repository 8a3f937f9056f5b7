"""Metrics of ranked lists, averaged over the users of all ranks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rec_dist.core.ranks import Ranks

KGAT_DEPTH = 100


@dataclass(frozen=True)
class RankingMetrics:
    rows: int  # users
    values: dict[str, float]  # by names such as recall@50
    popularity: dict[str, float]  # the same, for recommending the most frequent training items to everyone
    watched: str
    bpr_mf: dict[str, float] | None = None  # the same, for KGAT's baseline

    def __getitem__(self, name: str) -> float:
        return self.values[name]

    def __str__(self) -> str:
        name = self.watched
        baselines = ", ".join(f"{baseline}: {values[name]:.4f}" for baseline, values in self.baselines.items())
        return f"{name} {self[name]:.4f} ({baselines}) on {self.rows:,} users"

    @property
    def baselines(self) -> dict[str, dict[str, float]]:
        return {"popularity": self.popularity} | ({"bpr_mf": self.bpr_mf} if self.bpr_mf else {})

    def cost(self, monitor: str) -> float:
        return -self[self.watched]

    def as_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, **self.values, **self.baselines}

    def details(self) -> list[str]:
        columns = {"model": self.values} | self.baselines
        lines = [
            f"{name:<18}" + "".join(f"{column[name]:>12.4f}" for column in columns.values()) for name in self.values
        ]
        return [" " * 18 + "".join(f"{heading:>12}" for heading in columns), *lines]


class RankingSums:
    def __init__(self, categories: NDArray[np.int32] | None) -> None:
        self._categories = categories
        self._sums: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))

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
            self._sums[f"{name}@{cutoff}"] += [value.sum(), len(value)]

    def means(self, ranks: Ranks) -> tuple[int, dict[str, float]]:
        """The number of users, and each metric."""
        sums = ranks.sum(torch.tensor(np.array(list(self._sums.values())), device=ranks.device)).tolist()
        return int(sums[0][1]), {name: total / users for name, (total, users) in zip(self._sums, sums, strict=True)}


def _share_of_unlike_pairs(categories: NDArray[np.int32]) -> NDArray[np.float64]:
    ordered, places = np.sort(categories, axis=1), np.arange(categories.shape[1])
    run_starts = np.maximum.accumulate(places * (np.diff(ordered, axis=1, prepend=-1) != 0), axis=1)
    return np.asarray(1 - (places - run_starts).sum(1) / places.sum())
