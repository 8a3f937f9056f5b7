"""What can be set for each format."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from rec_dist.core.schema import LABEL, SPLITS, Transform
from rec_dist.core.settings import CommaSeparated, Seed, Settings
from rec_dist.core.storage import Location, locate

_PUBLISHED = {"split": "folds", "seed": 2018, "dense_transform": "squared_log"}
_PROTOCOLS = {
    "bars": _PUBLISHED | {"min_count": 10, "dense": "bucket"},
    "autoint": _PUBLISHED | {"min_count": 11, "dense": "vector"},
}

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | Location) else value or [])
_Names = Annotated[tuple[str, ...], CommaSeparated]
# The schema records what came of these, and not how they were spelled.
_Located = Annotated[Location, PlainValidator(lambda name: locate(str(name)))]
Paths = Annotated[tuple[_Located, ...], _OneOrMore, Field(exclude=True)]
_Columns = Annotated[_Names, Field(exclude=True)]
Text = Annotated[str | None, Field(min_length=1, exclude=True)]
_Spelled = Annotated[str, BeforeValidator(str)]  # YAML makes dates and numbers of what it can
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else str(value).split(","))
_ClickSplit = Literal["random", "time", "session", "user", "time-session", "folds"]
Ratios = Annotated[tuple[NonNegativeFloat, ...], CommaSeparated]
ALL_FIELDS = "*"


def _by_field(caps: object) -> object:
    """From N, which is for all fields, or words such as FIELD=N."""
    if isinstance(caps, dict):
        return caps
    words = (str(word).rpartition("=") for word in (caps if isinstance(caps, list | tuple) else [caps]))
    return {name or ALL_FIELDS: cap for name, _, cap in words}


class CapSettings(Settings):
    max_ids: Annotated[dict[str, PositiveInt], BeforeValidator(_by_field)] = Field(default_factory=dict)
    max_waiting: NonNegativeInt = 1_000_000  # values of each field that have no id, but whose counts are kept


def holds_out_nothing(values: dict[str, Any]) -> bool:
    try:
        return not any(TypeAdapter(Ratios).validate_python(values.get("ratios"))[1:])
    except ValidationError:
        return False


def check_ratios(ratios: tuple[float, ...]) -> None:
    if len(ratios) != 3 or not ratios[0]:
        raise ValueError("setting ratios: expected train,valid,test with a share for training, such as 8,1,1")


def split_that_respects(values: dict[str, Any]) -> dict[str, Any]:
    """The default that follows from naming times or sessions, if any."""
    timed = any(values.get(name) not in (None, (), []) for name in ("time", "cuts", "gap"))
    names = ["time"] * timed + ["session"] * (values.get("session") is not None)
    return {"split": "-".join(names)} if names else {}


class SplitSettings(Settings):
    """What click logs and interactions have in common."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column may be named 7

    split: str
    ratios: Ratios = (8, 1, 1)
    cuts: Annotated[tuple[_Spelled, ...], _Listed] = ()  # where the held-out splits that have a share start
    gap: _Spelled | None = None
    valid: Paths = ()
    test: Paths = ()
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _start_from_implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "cuts" in values and "ratios" in values:
            raise ValueError("settings cuts and ratios both say where the splits start: choose one")
        return cls._implied_by(values) | values

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        if values.get("valid"):
            return {"ratios": (1, 0, int("cuts" in values and not values.get("test")))}
        return {"ratios": (9, 1, 0)} if values.get("test") else {}

    @model_validator(mode="after")
    def _check_cuts(self) -> Self:
        check_ratios(self.ratios)
        if (self.valid and self.ratios[1]) or (self.test and self.ratios[2]):
            raise ValueError("setting ratios: a split that comes ready-made takes a share of 0")
        held_out = [name for name, share in zip(SPLITS[1:], self.ratios[1:], strict=True) if share]
        for name in (name for name in ("cuts", "gap") if getattr(self, name)):
            if not self.by_time:
                raise ValueError(f"setting {name} has no effect: split={self.split} does not cut by time")
            if not held_out:
                raise ValueError(f"setting {name} has no effect: no held-out rows are cut from the main files")
        if self.cuts and len(self.cuts) != len(held_out):
            raise ValueError(f"setting cuts: expected the first time of {' and, after a comma, of '.join(held_out)}")
        return self

    @property
    def by_time(self) -> bool:
        return self.split in ("time", "time-session")


class PrepareSettings(CapSettings, SplitSettings):
    split: _ClickSplit = "random"
    time: Text = None  # a table's column, or else `row` or `day`
    min_count: PositiveInt | None = None
    hash_buckets: Annotated[int, Field(gt=0, lt=2**31 - 1)] | None = None

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        by_user = {"split": "user"} if values.get("user") is not None else {}
        return super()._implied_by(values) | by_user | split_that_respects(values)

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.split == "folds" and self.ratios != (8, 1, 1):
            raise ValueError("setting ratios: ten stratified folds are always 8,1,1; add --split random")
        if self.split in ("session", "time-session") and not getattr(self, "session", None):
            raise ValueError(f"setting split={self.split} needs a column of sessions, named with --session")
        if self.split == "user" and not hasattr(self, "user"):
            raise ValueError("setting split=user needs a column of users, which this format lacks")
        if getattr(self, "user", None) and self.split != "user":
            raise ValueError(f"setting user has no effect with split={self.split}: for GAUC, name it with --group")
        return self

    @property
    def other_inputs(self) -> tuple[tuple[Location, ...], ...]:
        return self.valid, self.test

    @property
    def counts_held_out_rows(self) -> bool:
        return False


class DenseSettings(PrepareSettings):
    """For the formats that have named columns, some of them numeric."""

    session: Text = None
    group: Text = None
    user: Text = None  # what split=user keeps whole, if not the group
    dense: Literal["bucket", "vector", "raw", "drop"] = "bucket"
    dense_transform: Transform = "quantile"
    dense_position: Literal["first", "last"] = "first"


class CriteoSettings(DenseSettings):
    protocol: Literal["bars", "autoint"] | None = None
    min_count: PositiveInt | None = 10
    dense_transform: Transform = "log"

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        implied, published = super()._implied_by(values), _PROTOCOLS.get(str(values.get("protocol")), {})
        if values.get("valid") or values.get("test"):  # they take the place of the folds
            return published | {"split": "random"} | implied
        return implied | published

    @property
    def counts_held_out_rows(self) -> bool:
        return self.protocol == "autoint"  # as published


class TableSettings(DenseSettings):
    label: Annotated[str, Field(exclude=True)] = LABEL
    categorical: _Columns = ()
    numeric: _Columns = ()
    multi: _Columns = ()
    history: _Columns = ()  # each a column, or column=candidate
    dates: _Columns = ()
    ignore: _Columns = ()
    share: Annotated[tuple[_Names, ...], _OneOrMore, Field(exclude=True)] = ()
    weight: Text = None
    separator: Text = None
    date_format: Text = None
    decimal: Annotated[Literal["point", "comma"] | None, Field(exclude=True)] = None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if any(len(set(group)) < 2 for group in self.share):
            raise ValueError("setting share: each group needs two columns or more, such as item,history")
        if self.by_time and self.time is None:
            raise ValueError(f"setting split={self.split} needs a column of times, named with --time")
        return self


class AvazuSettings(TableSettings):
    split: _ClickSplit = "time"
    label: Annotated[str, Field(exclude=True)] = "click"
    time: Text = "hour"
    date_format: Text = "%y%m%d%H"

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        return super()._implied_by({"time": "hour"} | values if values.get("session") else values)
