"""Users and items as nodes, trained by the BPR loss and evaluated on the whole catalogue."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.schema import DRAW, GROUP, WEIGHT
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.graphs import UNSEEN_NODE, Graph, Nodes
from rec_dist.data.histories import Ints
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings, Tables
from rec_dist.layers.messages import Hop
from rec_dist.metrics.ranking import KGAT_DEPTH, ListJudge, RankedUsers
from rec_dist.models.bpr_mf import GraphSettings
from rec_dist.tasks.base import LossTerm, Problem, Samples, Task
from rec_dist.tasks.catalogue import Catalogue, by_popularity, own_items
from rec_dist.tasks.graph.neighbourhoods import Neighbourhood
from rec_dist.tasks.graph.samples import NODES, SPLIT, GraphSamples, HeldOutUsers, items_known

_RANKED_USERS = 4096


class GraphBatch(NamedTuple):
    ids: Ids
    weights: Tensor
    hops: Sequence[Hop]
    places: Tensor  # of the batch's nodes, among the distinct ones that the model is asked for
    columns: Columns


class BprTask(Task[GraphBatch]):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        assert problem.schema.graph
        self.problem, self.settings = problem, cast(GraphSettings, problem.model_settings)
        self.graph = Graph.load(problem.folder, problem.schema)
        self.tables = Tables({}, {"node": self.graph.nodes}, self.settings.dim, self.settings.init_std)
        self.model = problem.model_type(2 * (problem.schema.graph.interaction + 1), self.settings)

    def samples(self, split: str, batch_size: int, seed: int | None) -> Samples:
        histories, ranks = self.problem.histories, self.problem.ranks
        if seed is None:
            return HeldOutUsers(histories, split, ranks)
        return GraphSamples(self.graph, histories, batch_size, getattr(self.settings, "kg_batch_size", 0), ranks, seed)

    def batch(self, columns: Columns) -> GraphBatch:
        """Of training draws, or of users and this rank's share of the catalogue."""
        if GROUP in columns:
            items = own_items(items_known(self.problem.histories, columns[SPLIT]), self.problem.ranks)
            nodes = np.append(self.graph.user_nodes[columns[GROUP] + 1], self.graph.item_nodes[items])
            columns = columns | {NODES: nodes}
        wanted, places = np.unique(columns[NODES].flatten(), return_inverse=True)
        needed, hops = self._neighbourhood(wanted, columns.get(DRAW))
        return GraphBatch(self._ids(needed), self._tensor(columns[WEIGHT]), hops, self._tensor(places), columns)

    def forward(self, batch: GraphBatch, rows: Rows) -> Tensor:
        """The final vectors of the batch's nodes."""
        vectors: Tensor = self.model(rows.listed_vectors, batch.hops)
        return vectors.index_select(0, batch.places)

    def losses(self, batch: GraphBatch, rows: Rows) -> list[LossTerm]:
        vectors = self(batch, rows).unflatten(0, (3, -1))
        users, liked, others = vectors
        penalties = self.problem.settings.l2 / 2 * vectors.square().sum((0, 2))
        losses = softplus((users * (others - liked)).sum(1)) + penalties
        return [LossTerm((losses * batch.weights).sum(), batch.weights.sum())]

    def evaluate(self, batches: Iterable[tuple[GraphBatch, Rows]], embeddings: Embeddings) -> RankedUsers:
        [(batch, rows)] = batches
        ranks, split, cutoffs = self.problem.ranks, batch.columns[SPLIT], sorted(set(self.settings.cutoffs))
        vectors, catalogue = self.users_and_catalogue(batch, rows)
        popularity = self._tensor(self._popularity[own_items(catalogue.items, ranks), None])
        rankers = [
            (catalogue, vectors),
            (Catalogue(popularity, catalogue.items, None, ranks), torch.ones_like(vectors[..., :1])),
        ]
        judges = [ListJudge(None), ListJudge(None)]
        for start in range(0, len(vectors), _RANKED_USERS):
            part = slice(start, start + _RANKED_USERS)
            seen, targets = self._seen_and_targets(batch.columns[GROUP][part], batch.columns[WEIGHT][part] > 0, split)
            for (items, users), judge in zip(rankers, judges, strict=True):
                ids, scores = items.retrieve(users[part], max(KGAT_DEPTH, *cutoffs), seen=seen)
                found = (ids * scores.isfinite()).cpu().numpy()
                for cutoff in cutoffs:
                    judge.add(cutoff, found[:, :cutoff], targets, deeper=found[:, : max(KGAT_DEPTH, cutoff)])
        return RankedUsers(judges[0].values(), judges[1].values(), watched=f"recall@{cutoffs[0]}")

    def users_and_catalogue(self, batch: GraphBatch, rows: Rows) -> tuple[Tensor, Catalogue]:
        """Those without an edge, of which the model knows nothing, get the zero vector."""
        vectors = self(batch, rows) * self._tensor(batch.columns[NODES] != UNSEEN_NODE)[:, None]
        users, items = len(batch.weights), items_known(self.problem.histories, batch.columns[SPLIT])
        return vectors[:users, None], Catalogue(vectors[users:], items, None, self.problem.ranks)

    def _neighbourhood(self, wanted: Nodes, key: int | None) -> Neighbourhood:
        """For training, with a `key` for whatever is drawn, or else for exact vectors."""
        return Neighbourhood(wanted, [])

    def _seen_and_targets(self, users: Ints, real: NDArray[np.bool_], split: str) -> tuple[Any, Any]:
        """Each user's items of the earlier splits, and those of `split` that are new."""
        histories = self.problem.histories
        starts = histories.starts[users]
        earlier, counts = (part[users] * real for part in histories.targets(split, "kgat", by_user=False))
        seen, targets = histories.items[runs(starts, earlier)], histories.items[runs(starts + earlier, counts)]
        seers, owners = (np.arange(len(users)).repeat(lengths) for lengths in (earlier, counts))
        new = ~np.isin(owners << 32 | targets, seers << 32 | seen)
        return as_lists(earlier, seen), as_lists(np.bincount(owners[new], minlength=len(users)), targets[new])

    @cached_property
    def _popularity(self) -> NDArray[np.float32]:
        """By item id, a score without ties."""
        order = by_popularity(self.problem.histories, len(self.graph.item_nodes) - 2)
        return -np.argsort(np.append(0, order)).astype(np.float32)

    def _ids(self, nodes: Nodes) -> Ids:
        listed = self._tensor(nodes)
        return Ids(listed.new_empty(0, 1), listed, (len(listed),))

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.problem.ranks.device, non_blocking=True)
