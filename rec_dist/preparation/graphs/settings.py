"""What can be set for a knowledge graph and its interactions."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from rec_dist.core.settings import Seed
from rec_dist.preparation.sequences.settings import ColumnSettings
from rec_dist.preparation.settings import Paths, Ratios, check_ratios

_FOR_TABLES = ("links", "user", "item", "time", "date_format", "decimal")


class GraphSettings(ColumnSettings):
    """Without `triples`, the input is a folder of KGAT's text files."""

    protocol: Literal["kgat"] = "kgat"
    split: Literal["given", "random", "time"]
    ratios: Ratios
    seed: Seed = 0
    triples: Paths = ()
    links: Paths = ()

    @model_validator(mode="before")
    @classmethod
    def _start_from_input(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("triples"):
            return {"split": "given", "ratios": (9, 1, 0)} | values
        return {"split": "time" if values.get("time") else "random", "ratios": (72, 8, 20)} | values

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        check_ratios(self.ratios)
        if not self.triples and (idle := [name for name in _FOR_TABLES if name in self.model_fields_set]):
            raise ValueError(f"setting {idle[0]} is for a table of interactions, which needs --triples")
        return self

    @property
    def other_inputs(self) -> tuple[tuple[Path, ...], ...]:
        return self.triples, self.links
