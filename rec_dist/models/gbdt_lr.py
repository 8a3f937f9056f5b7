from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from rec_dist.models.base import ModelSettings
from rec_dist.models.lr import LR


class GbdtLrSettings(ModelSettings):
    trees: Annotated[int, Field(gt=0, le=2000)] = 200
    leaves: Annotated[int, Field(ge=2, le=4096)] = 16
    tree_learning_rate: PositiveFloat = 0.05
    tree_rows: PositiveInt = 1_000_000
    keep_fields: bool = False

    def table_rate(self, ids: float) -> float:
        return min(0.05, 1 / self.trees)  # trees agree with each other more than fields do


class GbdtLr(LR):
    """Logistic regression on the leaves that `transforms.TreeLeaves` finds in boosted trees (He et al., 2014)."""

    settings_type = GbdtLrSettings
