"""What the schema says of a split, added up while its shards are written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rec_dist.core.schema import LABEL, ROW, TIME, Shard, Split
from rec_dist.data.shards import Columns
from rec_dist.preparation.keys import mixed


@dataclass
class Tally:
    shards: list[Shard] = field(default_factory=list)
    provenance: list[Shard] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # the first and last of each group of rows
    clicks: int = 0
    digest: int = 0  # a sum over the rows, so that their order does not count

    def count(self, columns: Columns) -> None:
        self.clicks += int(columns[LABEL].sum())
        self.digest += int(mixed(2 * columns[ROW] + columns[LABEL] + 1).sum(dtype=np.uint64))
        if TIME in columns:
            self.times += [columns[TIME].min(), columns[TIME].max()]

    @classmethod
    def total(cls, tallies: Iterable[Self]) -> Self:
        total = cls()
        for tally in tallies:
            for name, value in vars(tally).items():
                vars(total)[name] += value
        return total

    def split(self, group_rows: int, columns: dict[str, str]) -> Split:
        return Split(
            clicks=self.clicks,
            group_rows=group_rows,
            shards=tuple(self.shards),
            provenance=tuple(self.provenance),
            period=(min(self.times), max(self.times)) if self.times else None,
            identity=f"{self.digest % 2**64:016x}" if self.shards else None,
            columns=columns,
        )
