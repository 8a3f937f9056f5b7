from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rec_dist.core.schema import Transform
from rec_dist.core.settings import CommaSeparated, Seed, Settings

_PUBLISHED = {"split": "folds", "seed": 2018, "dense_transform": "squared_log"}
_PROTOCOLS = {
    "bars": _PUBLISHED | {"min_count": 10, "dense": "bucket"},
    "autoint": _PUBLISHED | {"min_count": 11, "dense": "vector"},
}


class PrepareSettings(Settings):
    protocol: Literal["bars", "autoint"] | None = None
    split: Literal["random", "folds"] = "random"
    ratios: Annotated[tuple[NonNegativeFloat, ...], CommaSeparated] = (8, 1, 1)
    seed: Seed = 0
    min_count: PositiveInt = 10
    hash_buckets: Annotated[int, Field(gt=0, lt=2**31 - 1)] | None = None
    dense: Literal["bucket", "vector", "raw", "drop"] = "bucket"
    dense_transform: Transform = "log"
    dense_position: Literal["first", "last"] = "first"

    @model_validator(mode="before")
    @classmethod
    def _start_from_protocol(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _PROTOCOLS.get(str(values.get("protocol")), {}) | values

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if len(self.ratios) != 3 or not self.ratios[0]:
            raise ValueError("setting ratios: expected train,valid,test with a share for training, such as 8,1,1")
        if self.split == "folds" and self.ratios != (8, 1, 1):
            raise ValueError("setting ratios: ten stratified folds are always 8,1,1; add --split random")
        if self.hash_buckets and self.dense != "bucket" and "min_count" in self.model_fields_set and not self.protocol:
            raise ValueError("setting min_count has no effect: with these settings no field has a vocabulary")
        return self
