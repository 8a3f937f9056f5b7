"""The best items for the users of a graph, in raw ids."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import GROUP, WEIGHT
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.graphs import UNSEEN_NODE
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.job import Job
from rec_dist.engine.runs import Run
from rec_dist.serving.explaining import Explainer
from rec_dist.serving.recommending import BATCH_SIZE, Recommendation, known_ids
from rec_dist.serving.scoring import best_network
from rec_dist.tasks.graph.bpr import BprTask
from rec_dist.tasks.graph.kgat import KgatTask
from rec_dist.tasks.graph.samples import SPLIT


@torch.no_grad()
def recommend(
    run: Run, job: Job, users: Sequence[str], top: int, exclude_seen: bool, explain: bool, ranks: Ranks, report: Report
) -> list[Recommendation]:
    """As the test split is ranked: less a user's training and validation items or, with `exclude_seen`, less all."""
    assert job.schema.sequences
    network = best_network(run, job, ranks)
    task = cast(BprTask, network.task.eval())
    ids = known_ids(job.data, job.schema.sequences.user, users)
    known = task.graph.user_nodes[ids] != UNSEEN_NODE
    if not known.any():
        raise UserError(
            f"{job.data} has no training interaction of these users: {', '.join(users[:5]) or 'none given'}"
        )
    [(batch, _, rows)] = network.looked_up([{GROUP: ids - 1, WEIGHT: known.astype(np.float32), SPLIT: "test"}])
    vectors, catalogue = task.users_and_catalogue(batch, rows)
    histories, names = task.problem.histories, load_vocabulary(job.data, job.schema.fields[0])
    lengths = (histories.lengths if exclude_seen else histories.test_from)[ids - 1] * known
    seen = as_lists(lengths, histories.items[runs(histories.starts[ids - 1], lengths)])
    explainer = (
        Explainer(job.data, job.schema, task.graph, cast(KgatTask, task).neighbourhoods.weights) if explain else None
    )
    results: list[Recommendation] = []
    for start in range(0, len(users), BATCH_SIZE):
        part = slice(start, start + BATCH_SIZE)
        found = (tensor.cpu().numpy() for tensor in catalogue.retrieve(vectors[part], top, seen=seen[part]))
        for user, number, is_known, items, scores in zip(users[part], ids[part], known[part], *found, strict=True):
            kept = np.isfinite(scores) & is_known
            values = user, names.take(items[kept] - 1).to_pylist(), scores[kept].tolist(), [] if is_known else [user]
            results.append(Recommendation(*values, explainer.paths(number, items[kept]) if explainer else []))
        report(Progress("recommending", len(results), len(users)))
    return results
