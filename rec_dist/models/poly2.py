from typing import Annotated

from pydantic import Field

from rec_dist.models.base import ModelSettings
from rec_dist.models.lr import LR


class Poly2Settings(ModelSettings):
    pair_buckets: Annotated[int, Field(gt=0, le=2**30)] = 2**22

    def table_rate(self, ids: float) -> float:
        return super().table_rate(ids * (ids + 1) / 2)


class Poly2(LR):
    """Logistic regression on the ids and on each pair of them, hashed by `transforms.HashedPairs`."""

    settings_type = Poly2Settings
