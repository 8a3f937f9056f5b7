"""What can be set for a knowledge graph and its interactions."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location
from rec_dist.preparation.sequences.settings import ColumnSettings
from rec_dist.preparation.settings import Paths, Ratios, split_that_respects

_FOR_TEXT_FILES = {"protocol", "ratios", "seed"}


class GraphSettings(ColumnSettings):
    """Without `triples`, the input is a folder of KGAT's text files."""

    untimed_split: ClassVar[str] = "random"

    protocol: Literal["kgat"] = "kgat"
    split: Literal["random", "time", "session", "time-session"] = "random"
    ratios: Ratios = (9, 1, 0)
    triples: Paths = ()
    links: Paths = ()

    @classmethod
    def _implied_by(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("split") == "user":
            raise ValueError("setting split=user does not suit kgat: a user without training items has no node")
        if "separator" in values:
            raise ValueError("setting separator has no effect: kgat reads no lists of ids from a cell")
        if values.get("triples"):
            return {"ratios": (72, 8, 20)} | split_that_respects(values) | super()._implied_by(values)
        if idle := sorted(values.keys() - _FOR_TEXT_FILES):
            raise ValueError(f"setting {idle[0]} is for a table and its --triples: KGAT's text files come split")
        return {}

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if not self.triples and self.ratios[2]:
            raise ValueError("setting ratios: test.txt is the test split, so expected a last share of 0, as in 9,1,0")
        for name in ("date_format", "decimal"):
            if getattr(self, name) and "time" not in self.columns:
                raise ValueError(f"setting {name} has no effect: no column of times is named with --time")
        return self

    def with_valid_file(self, path: Location) -> Self:
        if self.ratios[1] and (idle := sorted(self.model_fields_set & {"ratios", "seed"})):
            raise UserError(f"setting {idle[0]} has no effect: {path} is the validation split")
        return self.model_copy(update={"ratios": (1.0, 0.0, 0.0)})

    @property
    def is_ready_made(self) -> bool:
        return super().is_ready_made or not self.triples

    @property
    def columns(self) -> dict[str, str | None]:
        return {role: name for role, name in super().columns.items() if role != "time" or name or self.by_time}

    @property
    def other_inputs(self) -> tuple[tuple[Location, ...], ...]:
        return self.valid, self.test, self.triples, self.links
