"""Users and items as nodes, trained by the BPR loss and evaluated on the whole catalogue."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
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
        return GraphBatch(
            self._ids(needed),
            self.problem.ranks.tensor(columns[WEIGHT]),
            hops,
            self.problem.ranks.tensor(places),
            columns,
        )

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
        cutoffs, columns = sorted(set(self.settings.cutoffs)), batch.columns
        vectors, catalogue = self.users_and_catalogue(batch, rows)
        depth = min(max(KGAT_DEPTH, *cutoffs), catalogue.items)
        popular = by_popularity(self.problem.histories, catalogue.items)
        judges = [ListJudge(None), ListJudge(None)]
        for start in range(0, len(vectors), _RANKED_USERS):
            part = slice(start, start + _RANKED_USERS)
            users = columns[GROUP][part]
            seen, targets = self._seen_and_targets(users, columns[WEIGHT][part] > 0, columns[SPLIT])
            ids, scores = catalogue.retrieve(vectors[part], depth, seen=seen)
            known = self.graph.user_nodes[users + 1, None] != UNSEEN_NODE  # the others get no list, so no hit by luck
            lists = (ids * scores.isfinite()).cpu().numpy() * known, _first_unseen(popular, seen, depth)
            for found, judge in zip(lists, judges, strict=True):
                for cutoff in cutoffs:
                    judge.add(cutoff, found[:, :cutoff], targets, deeper=found[:, : max(KGAT_DEPTH, cutoff)])
        return RankedUsers(judges[0].values(), judges[1].values(), watched=f"recall@{cutoffs[0]}")

    def users_and_catalogue(self, batch: GraphBatch, rows: Rows) -> tuple[Tensor, Catalogue]:
        """Those without an edge, of which the model knows nothing, get the zero vector."""
        vectors = self(batch, rows) * self.problem.ranks.tensor(batch.columns[NODES] != UNSEEN_NODE)[:, None]
        users, items = len(batch.weights), items_known(self.problem.histories, batch.columns[SPLIT])
        return vectors[:users, None], Catalogue(vectors[users:], items, None, self.problem.ranks)

    def final_vectors(self, embeddings: Embeddings) -> dict[str, Tensor]:
        """Of each "item" and "user", by id. They are zero for those without an edge."""
        items, users = self.graph.item_nodes, self.graph.user_nodes
        nodes = np.append(items, users)
        batch = self.batch({NODES: nodes, WEIGHT: np.zeros(0, np.float32)})
        vectors = self(batch, embeddings.request(batch.ids).rows())
        vectors *= self.problem.ranks.tensor(nodes != UNSEEN_NODE)[:, None]
        return {"item": vectors[: len(items)], "user": vectors[len(items) :]}

    def _neighbourhood(self, wanted: Nodes, key: int | None) -> Neighbourhood:
        """For training, with a `key` for whatever is drawn, or else for exact vectors."""
        return Neighbourhood(wanted, [])

    def _seen_and_targets(self, users: Ints, real: NDArray[np.bool_], split: str) -> tuple[Any, Any]:
        """Each user's items of the earlier splits, and those of `split` that are new."""
        histories = self.problem.histories
        starts = histories.starts[users]
        earlier, counts = (part[users] * real for part in histories.targets(split, "kgat", by_user=False))
        seen = as_lists(earlier, histories.items[runs(starts, earlier)])
        return seen, as_lists(*_unseen(counts, histories.items[runs(starts + earlier, counts)], seen))

    def _ids(self, nodes: Nodes) -> Ids:
        listed = self.problem.ranks.tensor(nodes)
        return Ids(listed.new_empty(0, 1), listed, (len(listed),))


def _unseen(lengths: Ints, items: NDArray[np.integer], seen: Any) -> tuple[Ints, NDArray[np.integer]]:
    """Users' lists, as their lengths and their items, less the items of each user's Arrow list in `seen`."""
    seers, owners = (np.arange(len(lengths)).repeat(counts) for counts in (seen.value_lengths(), lengths))
    new = ~np.isin(owners << 32 | items, seers << 32 | seen.flatten().to_numpy())
    return np.bincount(owners[new], minlength=len(lengths)), items[new]


def _first_unseen(ranking: Ints, seen: Any, count: int) -> Ints:
    """[users, count] of one `ranking` for all. If too few remain, a list ends in zeros."""
    needed = np.minimum(count + seen.value_lengths().to_numpy(), len(ranking))
    lengths, items = _unseen(needed, ranking[runs(np.zeros_like(needed), needed)], seen)
    lists, filled = np.zeros((len(seen), count), np.int64), np.arange(count) < lengths[:, None]
    lists[filled] = items[runs(lengths.cumsum() - lengths, filled.sum(1))]
    return lists
