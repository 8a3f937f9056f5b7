"""Matrix factorisation, trained to rank a user's items above the others (Rendle et al., 2009)."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat
from torch import Tensor

from rec_dist.core.settings import Widths
from rec_dist.layers.messages import Hop
from rec_dist.models.base import Dim, Model, VectorSettings


class GraphSettings(VectorSettings):
    training_defaults: ClassVar[dict[str, Any]] = {
        "epochs": 400,
        "validations_per_epoch": 0.1,
        "l2": 0.03,
        "table_accumulator": 0.1,
    }
    # A step over the whole graph costs the same for any batch, so few steps make an epoch.
    batch_sizes, steps_per_epoch = (1024, 16_384), 32

    dim: Dim = 64
    init_std: PositiveFloat = 0.01
    cutoffs: Annotated[Widths, Field(min_length=1)] = (20, 100)

    def table_rate(self, ids: float) -> float:
        return 0.2

    def linear_terms(self) -> set[Literal["bias", "first_order"]]:
        return set()


class GraphModel(Model):
    """Maps nodes' vectors, and a hop for each of its layers, to the wanted nodes' final vectors.

    A user's score for an item is the inner product of these. It is built from the number of relations and its settings.
    """

    settings_type: ClassVar[type[GraphSettings]] = GraphSettings

    def __init__(self, relations: int, settings: GraphSettings) -> None:
        super().__init__()


class BprMF(GraphModel):
    def forward(self, vectors: Tensor, hops: Sequence[Hop]) -> Tensor:
        return vectors
