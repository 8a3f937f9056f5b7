from typing import Annotated, Any, ClassVar

from pydantic import Field

from rec_dist.models.base import ModelSettings
from rec_dist.models.lr import LR


class Poly2Settings(ModelSettings):
    training_defaults: ClassVar[dict[str, Any]] = {"table_learning_rate": 0.005}

    pair_buckets: Annotated[int, Field(gt=0, le=2**30)] = 2**22


class Poly2(LR):
    """Logistic regression on the ids and on each pair of them, hashed by `transforms.HashedPairs`."""

    settings_type = Poly2Settings
