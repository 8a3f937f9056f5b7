"""KGAT (Wang et al., 2019): users and items that gather their neighbours in a knowledge graph, by attention."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import normalize

from rec_dist.core.settings import Widths
from rec_dist.layers.aggregators import Aggregation, Aggregator
from rec_dist.layers.messages import Hop
from rec_dist.models.base import Dim, Share
from rec_dist.models.bpr_mf import GraphModel, GraphSettings

FULL_GRAPH_EDGES = 10_000_000  # the most that propagation=auto passes along in every step
_FANOUTS = (8, 4, 2)


class KgatSettings(GraphSettings):
    training_defaults: ClassVar[dict[str, Any]] = GraphSettings.training_defaults | {
        "epochs": 200,
        "validations_per_epoch": 0.2,
        "l2": 0.02,
        "learning_rate": 0.001,
        "precision": "fp32",  # most of a step is sparse products, which bf16 does not speed up
    }
    has_layers = True

    layers: Annotated[Widths, Field(min_length=1)] = (64, 64)
    aggregator: Aggregation = "bi_interaction"
    dropout: Share = 0.1
    edge_weights: Literal["attention", "fixed"] = "attention"
    relation_dim: Dim = 64
    kg_batch_size: PositiveInt = 8192
    kg_weight: PositiveFloat = 1.0

    propagation: Literal["auto", "full", "sampled"] = "auto"
    fanout: Widths | None = None

    bpr_mf_epochs: NonNegativeInt = 400
    bpr_mf: dict[str, Any] = Field(default_factory=dict)  # its other settings
    start_from_bpr_mf: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fanout is not None and len(self.fanout) not in (1, len(self.layers)):
            raise ValueError(f"setting fanout needs one number, or one for each of the {len(self.layers)} layers")
        return self

    def idle(self) -> dict[str, str]:
        idle = {"fanout": "with propagation=full"} if self.propagation == "full" else {}
        return idle | (
            {} if self.bpr_mf_epochs else dict.fromkeys(["bpr_mf", "start_from_bpr_mf"], "with bpr_mf_epochs=0")
        )

    def table_rate(self, ids: float) -> float:
        return 0.1

    def fanouts(self, edges: int) -> Sequence[int] | None:
        """How many neighbours to draw for a node, from the batch outwards. None if all take part."""
        if self.propagation == "full" or (self.propagation == "auto" and not self.fanout and edges <= FULL_GRAPH_EDGES):
            return None
        given = self.fanout or _FANOUTS
        return [given[min(hop, len(given) - 1)] for hop in range(len(self.layers))]


class KGAT(GraphModel):
    settings_type = KgatSettings

    def __init__(self, relations: int, settings: KgatSettings) -> None:
        super().__init__(relations, settings)
        self.transr = TransR(relations, settings.dim, settings.relation_dim)
        self.aggregators = nn.ModuleList(
            Aggregator(settings.aggregator, *widths, settings.dropout)
            for widths in pairwise([settings.dim, *settings.layers])
        )

    def forward(self, vectors: Tensor, hops: Sequence[Hop]) -> Tensor:
        layers = []
        for aggregator, hop in zip(self.aggregators, hops, strict=True):
            own, messages, wanted = hop(vectors)
            layers.append(wanted)
            vectors = hop.joined(aggregator(own, messages))
        return torch.cat([layers[0], *map(normalize, [*layers[1:], vectors])], dim=1)


class TransR(nn.Module):
    """Its methods take nodes' vectors in groups [groups, nodes, dim], and each group's relation [groups]."""

    def __init__(self, relations: int, dim: int, relation_dim: int) -> None:
        super().__init__()
        bound = (6 / (dim + relation_dim)) ** 0.5
        self.projections = nn.Parameter(torch.empty(relations, relation_dim, dim).uniform_(-bound, bound))
        self.translations = nn.Parameter(nn.init.xavier_uniform_(torch.empty(relations, relation_dim)))

    def forward(self, vectors: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors in their relation's space, and the relation's own."""
        # Not by indexing, whose gradient threads add up in any order.
        projections, translations = (own.index_select(0, relations) for own in (self.projections, self.translations))
        return vectors @ projections.mT, translations[:, None]

    def queries(self, heads: Tensor, relations: Tensor) -> Tensor:
        """An edge's attention score is the inner product of its tail with this, which the head's tails share."""
        projected, translations = self(heads, relations)
        return (projected + translations).tanh() @ self.projections[relations]
