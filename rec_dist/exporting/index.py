"""A FAISS index of the items, set to search just widely enough."""

import math
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

from rec_dist.data.scorers import Floats
from rec_dist.exports.manifest import INDEX, Precision

USERS = 2000  # half of them choose the search's breadth, and the others measure the recall

_TOP = 50
_WANTED_RECALL = 0.97
_MOST_BREADTH = 2048  # beyond which exact search is hardly slower
_CODES = {"fp32": "Flat", "fp16": "SQfp16", "int8": "SQ8"}


@dataclass(frozen=True)
class IndexResult:
    recall: float  # the share of exact search's `top` items that it finds
    top: int
    queries: int
    breadth: int  # FAISS's efSearch

    def __str__(self) -> str:
        return (
            f"{INDEX}: recall {self.recall:.4f} against exact search's top {self.top}, on {self.queries:,} user "
            f"vectors, with efSearch {self.breadth}"
        )


def write_index(folder: Path, items: Floats, users: Floats, precision: Precision) -> IndexResult:
    """`users` are a sample of their vectors, or of their interests."""
    width, top = items.shape[1], min(_TOP, len(items))
    index = faiss.index_factory(width, f"HNSW32,{_CODES[precision]}", faiss.METRIC_INNER_PRODUCT)
    index.train(items)
    index.add(items)

    users = users[users.reshape(len(users), -1).any(1)]  # a user without an edge finds nothing
    halves = [half.reshape(-1, width) for half in (users[: -(-len(users) // 2)], users[len(users) // 2 :])]
    tuning, measuring = ((half, faiss.knn(half, items, top, faiss.METRIC_INNER_PRODUCT)[1]) for half in halves)

    def recall(queries: Floats, exact: np.ndarray) -> float:
        return float((index.search(queries, top)[1][:, None] == exact[..., None]).any(2).mean())

    index.hnsw.efSearch = top
    while index.hnsw.efSearch < _MOST_BREADTH and recall(*tuning) < _WANTED_RECALL:
        index.hnsw.efSearch = min(_MOST_BREADTH, math.ceil(1.5 * index.hnsw.efSearch))
    with (folder / INDEX).open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    return IndexResult(recall(*measuring), top, len(measuring[0]), index.hnsw.efSearch)
