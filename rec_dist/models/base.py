"""What the CTR models have in common."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveFloat
from torch import nn

from rec_dist.core.settings import Settings, Widths


class VectorSettings(Settings):
    dim: Annotated[int, Field(gt=0, le=1000)] = 16
    init_std: PositiveFloat = 0.01


class DeepSettings(VectorSettings):
    hidden: Widths = (400, 400, 400)
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0


class CtrModel(nn.Module):
    """Maps `Embedded` to logits [batch]. It is built from the schema and an instance of its `settings_type`.

    Each id's table row holds a first-order weight and, if the settings are `VectorSettings`, a vector.
    """

    settings_type: ClassVar[type[Settings]]
