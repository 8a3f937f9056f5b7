"""What can be set for each format of sequences."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from rec_dist.core.errors import UserError
from rec_dist.core.settings import Seed, Settings
from rec_dist.preparation.settings import Paths, Ratios, Text, check_ratios

_DEFAULTS = {"din": {"split": "last", "min_count": 1}, "comirec": {"split": "user", "min_count": 5}}


class HistorySettings(Settings):
    """All that is left to choose where the files bring their own ids and splits."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column may be named 7

    separator: Annotated[str, Field(min_length=1)] = "|"

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        if "valid" in values or "test" in values:
            raise UserError("sequences take no --valid or --test: name all the files, oldest first, and a --split")
        return super().parse(values)

    @property
    def other_inputs(self) -> tuple[tuple[Path, ...], ...]:
        return ((),)  # no table of items


class ComirecSettings(HistorySettings):
    protocol: Literal["comirec"] = "comirec"


class SequenceSettings(HistorySettings):
    protocol: Literal["din", "comirec"]
    split: Literal["last", "no-valid", "user", "time"]
    min_count: PositiveInt
    ratios: Ratios = (8, 1, 1)
    seed: Seed = 0
    text_files: Annotated[str | None, Field(pattern=r"^\w[\w-]{0,63}$")] = None
    items: Paths = ()
    category: Text = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_protocol(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "protocol" not in values:
            raise ValueError("say which models the data is for: --protocol din (DIN and DIEN) or --protocol comirec")
        return _DEFAULTS.get(str(values["protocol"]), {}) | values

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        check_ratios(self.ratios)
        if "ratios" in self.model_fields_set and self.split not in ("user", "time"):
            raise ValueError(f"setting ratios has no effect: split={self.split} holds out each user's last items")
        if "seed" in self.model_fields_set and self.protocol == "comirec" and self.split != "user":
            raise ValueError(f"setting seed has no effect: with split={self.split}, comirec draws nothing")
        if self.text_files and self.split != "user":
            raise ValueError("setting text_files needs split=user: ComiRec's files hold each user in one split")
        if self.category and not self.items:
            raise ValueError("setting category names a column of the item table: give that with --items")
        return self

    @property
    def other_inputs(self) -> tuple[tuple[Path, ...], ...]:
        return (self.items,)


class LineSettings(SequenceSettings):
    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.split == "time":
            raise ValueError("setting split=time needs times, and these lines have only an order")
        return self


class ColumnSettings(HistorySettings):
    """For a table of interactions."""

    user: Text = None
    item: Text = None
    time: Text = None
    date_format: Text = None
    decimal: Annotated[Literal["point", "comma"] | None, Field(exclude=True)] = None


class InteractionSettings(ColumnSettings, SequenceSettings):
    pass


class AmazonSettings(SequenceSettings):
    meta: Paths = ()

    @model_validator(mode="after")
    def _check_one_catalogue(self) -> Self:
        if self.meta and self.items:
            raise ValueError("--meta and --items both give the categories: choose one")
        return self

    @property
    def other_inputs(self) -> tuple[tuple[Path, ...], ...]:
        return (self.meta or self.items,)
