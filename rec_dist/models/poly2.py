from typing import Annotated

from pydantic import Field

from rec_dist.models.base import ModelSettings
from rec_dist.models.lr import LR


class Poly2Settings(ModelSettings):
    pair_buckets: Annotated[int, Field(gt=0, le=2**30)] = 2**22

    def table_rate(self, fields: int) -> float:
        return super().table_rate(fields * (fields - 1) // 2)  # the pairs are one of the fields


class Poly2(LR):
    """Logistic regression on the ids and on each pair of them, hashed by `transforms.HashedPairs`."""

    settings_type = Poly2Settings
