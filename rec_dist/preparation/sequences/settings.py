"""What can be set for each format of sequences."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from rec_dist.core.settings import Settings
from rec_dist.core.storage import Location
from rec_dist.preparation.settings import (
    CapSettings,
    Paths,
    SplitSettings,
    Text,
    holds_out_nothing,
    split_that_respects,
)

_DEFAULTS = {"din": {"split": "last", "min_count": 1}, "comirec": {"split": "user", "min_count": 5}}
_ROLES = ("user", "item", "time", "session", "category", "date_format", "decimal")


class HistorySettings(Settings):
    protocol: str
    separator: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] = "|"

    @property
    def other_inputs(self) -> tuple[tuple[Location, ...], ...]:
        return ()

    @property
    def rules(self) -> dict[str, Any]:
        """What the schema records of the protocol."""
        return {"protocol": self.protocol, "split": "user", "seed": 0}

    @property
    def roles(self) -> dict[str, str]:
        """How the columns were named and are spelled, for later data to inherit."""
        return {name: value for name in _ROLES if (value := getattr(self, name, None))}


class ComirecSettings(HistorySettings):
    """Its files bring their own ids and splits."""

    protocol: Literal["comirec"] = "comirec"


class LogSettings(HistorySettings, SplitSettings):
    """For interactions that are still to be split. With ready-made ones, `split` is that of the main files."""

    untimed_split: ClassVar[str] = "last"  # what to suggest where times cannot be split by

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "split" in values and values.get("valid") and values.get("test"):
            raise ValueError("setting split has no effect: --valid and --test leave nothing to split")
        return super()._implied_by(values)

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        if self.split in ("session", "time-session") and "session" not in type(self).model_fields:
            raise ValueError(f"setting split={self.split} needs a column of sessions, which this format lacks")
        if "seed" in self.model_fields_set and self.protocol != "din" and not self.draws:
            raise ValueError(f"setting seed has no effect: with this split, {self.protocol} draws nothing")
        return self

    @property
    def draws(self) -> bool:
        return self.split in ("random", "session", "user") and any(self.ratios[1:])

    @property
    def is_ready_made(self) -> bool:
        return bool(self.valid or self.test)

    @property
    def rules(self) -> dict[str, Any]:
        split = "given" if self.is_ready_made else "last" if self.split == "no-valid" else self.split
        return {"protocol": self.protocol, "split": split, "seed": self.seed}


class ColumnSettings(LogSettings):
    """For a table of interactions."""

    user: Text = None
    item: Text = None
    time: Text = None
    session: Text = None
    date_format: Text = None
    decimal: Annotated[Literal["point", "comma"] | None, Field(exclude=True)] = None

    @property
    def columns(self) -> dict[str, str | None]:
        """The roles to read, each with its column if that is named."""
        sessions = {"session": self.session} if self.session or self.split.endswith("session") else {}
        return {"user": self.user, "item": self.item, "time": self.time} | sessions


class SequenceSettings(CapSettings, LogSettings):
    protocol: Literal["din", "comirec"]
    split: Literal["last", "no-valid", "user", "random", "time", "session", "time-session"]
    min_count: PositiveInt
    text_files: Annotated[str | None, Field(pattern=r"^\w[\w-]{0,63}$")] = None
    items: Paths = ()
    category: Text = None

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "protocol" not in values:
            raise ValueError("say which models the data is for: --protocol din (DIN and DIEN) or --protocol comirec")
        if str(values["protocol"]) not in _DEFAULTS:
            raise ValueError(f"setting protocol={values['protocol']}: expected {' or '.join(_DEFAULTS)}")
        implied = _DEFAULTS[values["protocol"]] | super()._implied_by(values)
        if holds_out_nothing(values):  # which the protocol's own split may be unable to
            implied["split"] = "user"
        if split_that_respects(values) or values.get("valid") or values.get("test"):
            # A history always has an order in time, so sessions alone would not do.
            implied |= split_that_respects(values | {"time": True})
        return implied

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if self.is_ready_made and self.is_published:
            raise ValueError(f"setting split={self.split} cuts all the interactions, and takes no --valid or --test")
        if "ratios" in self.model_fields_set and self.split in ("last", "no-valid"):
            raise ValueError(f"setting ratios has no effect: split={self.split} holds out each user's last items")
        if self.text_files and self.split != "user":
            raise ValueError("setting text_files needs split=user: ComiRec's files hold each user in one split")
        if self.category and not self.items:
            raise ValueError("setting category names a column of the item table: give that with --items")
        return self

    @property
    def is_published(self) -> bool:
        return self.split in ("last", "no-valid", "user")

    @property
    def other_inputs(self) -> tuple[tuple[Location, ...], ...]:
        return self.valid, self.test, self.items


class LineSettings(SequenceSettings):
    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.is_ready_made:
            raise ValueError("these lines take no --valid or --test: give each user one whole line, and a --split")
        if not self.is_published:
            # Without times, no audit could tell what a random split lets a history see.
            raise ValueError(f"setting split={self.split} needs times, and these lines have only an order")
        return self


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
    def other_inputs(self) -> tuple[tuple[Location, ...], ...]:
        return self.valid, self.test, self.meta or self.items
