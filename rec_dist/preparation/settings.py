"""What can be set for each format."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveInt, model_validator

from rec_dist.core.schema import LABEL, Transform
from rec_dist.core.settings import CommaSeparated, Seed, Settings

_PUBLISHED = {"split": "folds", "seed": 2018, "dense_transform": "squared_log"}
_PROTOCOLS = {
    "bars": _PUBLISHED | {"min_count": 10, "dense": "bucket"},
    "autoint": _PUBLISHED | {"min_count": 11, "dense": "vector"},
}

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value or [])
_Names = Annotated[tuple[str, ...], CommaSeparated]
# The schema records what came of these, and not how they were spelled.
Paths = Annotated[tuple[Path, ...], _OneOrMore, Field(exclude=True)]
_Columns = Annotated[_Names, Field(exclude=True)]
Text = Annotated[str | None, Field(min_length=1, exclude=True)]
Ratios = Annotated[tuple[NonNegativeFloat, ...], CommaSeparated]


def check_ratios(ratios: tuple[float, ...]) -> None:
    if len(ratios) != 3 or not ratios[0]:
        raise ValueError("setting ratios: expected train,valid,test with a share for training, such as 8,1,1")


class PrepareSettings(Settings):
    split: Literal["random", "time", "folds"] = "random"
    ratios: Ratios = (8, 1, 1)
    valid: Paths = ()
    test: Paths = ()
    seed: Seed = 0
    min_count: PositiveInt | None = None
    hash_buckets: Annotated[int, Field(gt=0, lt=2**31 - 1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        return cls._implied_by(values) | values

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        if values.get("valid") or values.get("test"):
            return {"split": "random", "ratios": (1, 0, 0) if values.get("valid") else (9, 1, 0)}
        return {}

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        check_ratios(self.ratios)
        if (self.valid and self.ratios[1]) or (self.test and self.ratios[2]):
            raise ValueError("setting ratios: a split that comes ready-made takes a share of 0")
        if self.split == "folds" and self.ratios != (8, 1, 1):
            raise ValueError("setting ratios: ten stratified folds are always 8,1,1; add --split random")
        if self.split == "time" and getattr(self, "time", None) is None:
            raise ValueError("setting split=time needs a table, and its column of times named with --time")
        return self

    @property
    def other_inputs(self) -> tuple[tuple[Path, ...], ...]:
        return self.valid, self.test

    @property
    def counts_held_out_rows(self) -> bool:
        return False


class DenseSettings(PrepareSettings):
    """For the formats that have numeric columns."""

    dense: Literal["bucket", "vector", "raw", "drop"] = "bucket"
    dense_transform: Transform = "quantile"
    dense_position: Literal["first", "last"] = "first"


class CriteoSettings(DenseSettings):
    protocol: Literal["bars", "autoint"] | None = None
    min_count: PositiveInt | None = 10
    dense_transform: Transform = "log"

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _PROTOCOLS.get(str(values.get("protocol")), {}) | super()._implied_by(values)

    @property
    def counts_held_out_rows(self) -> bool:
        return self.protocol == "autoint"  # as published


class TableSettings(DenseSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column may be named 7

    label: Annotated[str, Field(exclude=True)] = LABEL
    categorical: _Columns = ()
    numeric: _Columns = ()
    multi: _Columns = ()
    history: _Columns = ()  # each a column, or column=candidate
    dates: _Columns = ()
    ignore: _Columns = ()
    share: Annotated[tuple[_Names, ...], _OneOrMore, Field(exclude=True)] = ()
    weight: Text = None
    time: Text = None
    separator: Text = None
    date_format: Text = None
    decimal: Annotated[Literal["point", "comma"] | None, Field(exclude=True)] = None

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        return super()._implied_by(values) | ({"split": "time"} if values.get("time") is not None else {})

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if any(len(set(group)) < 2 for group in self.share):
            raise ValueError("setting share: each group needs two columns or more, such as item,history")
        return self


class AvazuSettings(TableSettings):
    label: Annotated[str, Field(exclude=True)] = "click"
    time: Text = "hour"
    date_format: Text = "%y%m%d%H"
