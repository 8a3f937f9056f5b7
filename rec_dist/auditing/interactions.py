"""Prepared interactions as flat columns, which can be named in raw ids."""

from functools import cached_property

import pyarrow as pa

from rec_dist.core.findings import MAX_EXAMPLES
from rec_dist.core.schema import SPLITS, Schema
from rec_dist.core.storage import Location
from rec_dist.data.events import Events
from rec_dist.data.histories import Histories, Ints
from rec_dist.data.vocabularies import load_vocabulary


class Interactions:
    """A position counts through `histories.items`."""

    def __init__(self, folder: Location, schema: Schema) -> None:
        assert schema.sequences
        self.folder, self.schema, self.rules = folder, schema, schema.sequences
        self.histories = Histories.load(folder, schema)
        self.items, self.parts, self.owners = self.histories.items, self.histories.parts, self.histories.owners
        self.times, self.sessions = Events.load(folder, self.rules)

    def name(self, position: int) -> str:
        users, items = self._names
        user, item = users[self.owners[position]].as_py(), items[self.items[position] - 1].as_py()
        return f"user {user!r} with item {item!r} in {SPLITS[self.parts[position]]}"

    def describe(self, position: int) -> str:
        when = "" if self.times is None else f" at {self.schema.source.time_text(self.times[position])}"
        return self.name(position) + when

    def pairs(self, positions: Ints, link: str, others: Ints) -> tuple[str, ...]:
        """Examples of the first of these positions, each beside its other."""
        listed = zip(positions[:MAX_EXAMPLES], others, strict=False)
        return tuple(f"{self.describe(position)} {link} {self.describe(other)}" for position, other in listed)

    def remedy(self, split: str) -> str:
        how = "all the files as one input," if self.rules.split == "given" else "again"
        return f"prepare {how} with --split {split}"

    @property
    def time_remedy(self) -> str:
        return self.remedy("time" if self.sessions is None else "time-session")

    @cached_property
    def _names(self) -> list[pa.Array]:
        return [load_vocabulary(self.folder, field) for field in (self.rules.user, self.schema.fields[0])]
