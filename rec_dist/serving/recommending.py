"""The best items for histories in raw ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import WEIGHT, Field
from rec_dist.core.storage import Location
from rec_dist.data.entries import as_lists
from rec_dist.data.histories import Histories
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.job import Job
from rec_dist.engine.runs import Run
from rec_dist.preparation.cells import as_tokens
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.serving.explaining import AttentionPath
from rec_dist.serving.scoring import best_network
from rec_dist.tasks.retrieval import RetrievalTask

BATCH_SIZE = 512


@dataclass(frozen=True)
class Recommendation:
    user: str | None
    items: list[str]  # best first
    scores: list[float]
    unknown: list[str]  # the ids of the history that were left out, or the user, who then gets no items
    paths: list[list[AttentionPath]] = field(default_factory=list)  # if asked for: each item's, best first


@dataclass(frozen=True)
class Query:
    user: str | None
    history: NDArray[np.int32]
    unknown: list[str]


def read_users(path: Location) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None


def query_of_history(run: Run, history: Sequence[str]) -> Query:
    ids = known_ids(run.folder, run.schema.fields[0], history)
    if not ids.any():
        raise UserError(f"{run.folder} knows none of the history's items: {', '.join(history[:5]) or 'it is empty'}")
    return Query(None, ids[ids > 0], [item for item, known in zip(history, ids, strict=True) if not known])


def queries_of_users(run: Run, data: Location, users: Sequence[str]) -> list[Query]:
    """With all that the data holds of each user, held-out items included."""
    assert run.schema.sequences
    ids, histories = known_ids(data, run.schema.sequences.user, users), Histories.load(data, run.schema)
    if not ids.any():
        raise UserError(f"{data} has none of these users: {', '.join(users[:5]) or 'the list is empty'}")
    return [
        Query(user, histories.items[histories.starts[max(n - 1, 0)] : histories.starts[n]], [] if n else [user])
        for user, n in zip(users, ids, strict=True)
    ]


@torch.no_grad()
def recommend(
    run: Run, job: Job, queries: Sequence[Query], top: int, exclude_seen: bool, ranks: Ranks, report: Report
) -> list[Recommendation]:
    network = best_network(run, job, ranks)
    task = cast(RetrievalTask, network.task.eval())
    catalogue, names = task.catalogue(network.embeddings), load_vocabulary(run.folder, run.schema.fields[0])
    results = []
    for start in range(0, len(queries), BATCH_SIZE):
        part = queries[start : start + BATCH_SIZE]
        latest = [query.history[-job.recipe.train.max_history :] for query in part]
        history = as_lists(np.array([len(items) for items in latest]), np.concatenate(latest))
        [(batch, _, rows)] = network.looked_up([{"history": history, WEIGHT: np.ones(len(part), np.float32)}])
        seen = pa.array([query.history for query in part], history.type) if exclude_seen else None
        found = catalogue.retrieve(task.interests(batch, rows), top, task.settings.diversity, seen)
        for query, ids, scores in zip(part, *(tensor.cpu().numpy() for tensor in found), strict=True):
            kept = np.isfinite(scores) & (len(query.history) > 0)
            items = names.take(ids[kept] - 1).to_pylist()
            results.append(Recommendation(query.user, items, scores[kept].tolist(), query.unknown))
        report(Progress("recommending", len(results), len(queries)))
    return results


def known_ids(folder: Location, field: Field, raw: Sequence[str]) -> NDArray[np.int32]:
    """0 for the others."""
    try:
        tokens = as_tokens(pa.array(raw, pa.string()))
    except UnicodeEncodeError as error:
        raise UserError(f"the id {error.object!r} is not UTF-8 text") from None
    return Vocabulary(load_vocabulary(folder, field)).known_ids(tokens)
