"""A FAISS index of the items, which visits just enough of its clusters."""

import math
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

from rec_dist.data.scorers import Floats
from rec_dist.exports.manifest import INDEX, Precision

USERS = 2000  # half of them choose how many clusters to visit, and the others measure the recall

_TOP = 50
_WANTED_RECALL = 0.97
_ITEMS_PER_CLUSTER = 40  # to learn a centre from
_CODES = {"fp32": "Flat", "fp16": "SQfp16", "int8": "SQ8"}


@dataclass(frozen=True)
class IndexResult:
    recall: float  # the share of exact search's `top` items that it finds
    top: int
    queries: int
    clusters: int
    visited: int

    def __str__(self) -> str:
        return (
            f"{INDEX}: recall {self.recall:.4f} against exact search's top {self.top}, on {self.queries:,} user "
            f"vectors, visiting {self.visited:,} of {self.clusters:,} clusters"
        )


def write_index(folder: Path, items: Floats, users: Floats, precision: Precision) -> IndexResult:
    """`users` are a sample of their vectors, or of their interests."""
    width, top = items.shape[1], min(_TOP, len(items))
    clusters = max(1, min(round(2 * math.sqrt(len(items))), len(items) // _ITEMS_PER_CLUSTER))
    index = faiss.index_factory(width, f"IVF{clusters},{_CODES[precision]}", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, _ITEMS_PER_CLUSTER
    index.train(items)
    index.add(items)

    users = users[users.reshape(len(users), -1).any(1)]  # a user without an edge finds nothing
    halves = [half.reshape(-1, width) for half in (users[: -(-len(users) // 2)], users[len(users) // 2 :])]
    tuning, measuring = ((half, faiss.knn(half, items, top, faiss.METRIC_INNER_PRODUCT)[1]) for half in halves)

    def recall(queries: Floats, exact: np.ndarray) -> float:
        return float((index.search(queries, top)[1][:, None] == exact[..., None]).any(2).mean())

    while index.nprobe < clusters and recall(*tuning) < _WANTED_RECALL:
        index.nprobe = min(clusters, math.ceil(1.5 * index.nprobe))
    with (folder / INDEX).open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    return IndexResult(recall(*measuring), top, len(measuring[0]), clusters, index.nprobe)
