"""What KGAT adds to BPR: neighbourhoods, a TransR phase in each epoch, and attention computed anew after it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from rec_dist.core.batch import Rows
from rec_dist.core.schema import WEIGHT
from rec_dist.data.graphs import Nodes
from rec_dist.data.shards import Columns
from rec_dist.embeddings.base import Embeddings
from rec_dist.models.kgat import KGAT, KgatSettings
from rec_dist.tasks.base import LossTerm, Problem
from rec_dist.tasks.graph.attention import attention_weights, fixed_weights, in_groups
from rec_dist.tasks.graph.bpr import BprTask, GraphBatch
from rec_dist.tasks.graph.neighbourhoods import Neighbourhood, Neighbourhoods
from rec_dist.tasks.graph.samples import NODES, RELATIONS

_GROUP = 16


class KgatTask(BprTask):
    model: KGAT
    settings: KgatSettings
    edge_weights: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._fanouts = self.settings.fanouts(len(self.graph.tails))
        # Attention stems from the weights that the last epoch ended with, so a checkpoint must hold it.
        self.refreshes = self.settings.edge_weights == "attention"
        self.register_buffer("edge_weights", fixed_weights(self.graph), persistent=self.refreshes)
        self.register_load_state_dict_post_hook(KgatTask._forget_neighbourhoods)

    def phases(self) -> dict[str, Iterable[Tensor]]:
        return {"bpr": self.model.aggregators.parameters(), "transr": self.model.transr.parameters()}

    def phase_of(self, batch: GraphBatch) -> str:
        return "transr" if RELATIONS in batch.columns else "bpr"

    def batch(self, columns: Columns) -> GraphBatch:
        if RELATIONS not in columns:
            return super().batch(columns)
        members, places = in_groups(columns[RELATIONS], _GROUP)
        weights = np.zeros(members.shape, np.float32)
        weights.flat[places] = columns[WEIGHT]
        nodes, relations = columns[NODES][:, members].swapaxes(0, 1), columns[RELATIONS][members[:, 0]]
        return GraphBatch(
            self._ids(nodes.flatten()),
            self.problem.ranks.tensor(weights),
            [],
            self.problem.ranks.tensor(relations),
            columns,
        )

    def forward(self, batch: GraphBatch, rows: Rows) -> Tensor:
        shared_out = not (self.training and self._fanouts)
        vectors = self.neighbourhoods.joined(rows.listed_vectors) if shared_out else rows.listed_vectors
        return super().forward(batch, rows._replace(listed_vectors=vectors))

    def losses(self, batch: GraphBatch, rows: Rows) -> list[LossTerm]:
        if self.phase_of(batch) == "bpr":
            return super().losses(batch, rows)
        with torch.autocast(batch.weights.device.type, enabled=False):  # small products of ever new shapes
            projected, relations = self.model.transr(rows.listed_vectors.unflatten(0, (-1, 3 * _GROUP)), batch.places)
        heads, tails, others = projected.split(_GROUP, dim=1)
        true, false = ((heads + relations - ends).square().sum(2) for ends in (tails, others))
        squares = projected.square().sum(2).unflatten(1, (3, -1)).sum(1) + relations.square().sum(2)
        losses = softplus(true - false) + self.problem.settings.l2 / 2 * squares
        return [LossTerm(self.settings.kg_weight * (losses * batch.weights).sum(), batch.weights.sum())]

    @torch.no_grad()
    def refresh(self, embeddings: Embeddings) -> None:
        shared = self.neighbourhoods
        vectors = shared.joined(embeddings.request(self._ids(shared.own_nodes)).rows().listed_vectors)
        own = attention_weights(self.graph, self.model.transr, vectors, shared.share)
        [self.edge_weights] = self.problem.ranks.concatenate(own)
        self._forget_neighbourhoods()

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        weights = self.edge_weights.cpu().numpy()
        return Neighbourhoods(self.graph, weights, len(self.settings.layers), self.problem.ranks)

    def _forget_neighbourhoods(self, *_: object) -> None:
        vars(self).pop("neighbourhoods", None)

    def _neighbourhood(self, wanted: Nodes, key: int | None) -> Neighbourhood:
        if key is not None and self._fanouts:
            return self.neighbourhoods.sampled(wanted, self._fanouts, key)
        return self.neighbourhoods.exact(wanted, training=key is not None)
