"""A prepared click log as the checks read it: piece by piece or as a sample, and in the user's own words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rec_dist.core.printing import shortened
from rec_dist.core.s3 import S3Path
from rec_dist.core.schema import LABEL, MISSING_ID, SPLITS, Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.shards import GROUP_ROWS, Columns, RowGroup, joined, row_groups
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.preparation.threads import map_in_threads

TRAINING, HELD_OUT = SPLITS[:1], SPLITS[1:]
VALIDATION, TESTING = SPLITS[1:2], SPLITS[2:]
_REQUESTS = 32  # under way at once


class Part(NamedTuple):
    split: str
    group: RowGroup
    columns: Columns


@dataclass(frozen=True)
class StoredLog:
    folder: Location
    schema: Schema

    def rows(self, splits: Sequence[str]) -> int:
        return sum(self.schema.splits[split].rows for split in splits)

    def groups(self, splits: Sequence[str]) -> Iterator[tuple[str, RowGroup]]:
        return ((split, group) for split in splits for group in row_groups(self.folder, self.schema, split))

    def provenance(self, splits: Sequence[str], *names: str) -> Iterator[Part]:
        def read(found: tuple[str, RowGroup]) -> Part:
            return Part(*found, found[1].provenance(self.schema, names))

        return map_in_threads(read, self.groups(splits), _REQUESTS if isinstance(self.folder, S3Path) else 1)

    @cached_property
    def training_sample(self) -> Columns:
        return self._sample(TRAINING)

    @cached_property
    def held_out_sample(self) -> Columns:
        return self._sample(HELD_OUT[::-1])

    def place(self, split: str, row: int) -> str:
        """Where in the input the row of this `ROW` is."""
        if split in self.schema.given_splits:
            return f"row {row + 1:,} of --{split}"
        return f"input row {row + 1:,} ({split})"

    def raw_value(self, field: Field, number: int) -> str:
        """What an id stands for, as far as the data still tells."""
        if number == MISSING_ID:
            return "(missing)"
        if field.kind != "category" or field.hashed:
            return f"(bucket {number})"
        return (
            "(a rare value)"
            if number == field.size - 1
            else repr(shortened(load_vocabulary(self.folder, field)[number - 1].as_py()))
        )

    def _sample(self, splits: Sequence[str]) -> Columns:
        """Rows are stored shuffled, so any row group is a uniform sample of its split."""
        parts: list[Columns] = []
        for _, group in sorted(self.groups(splits), key=lambda pair: -pair[1].rows):
            if sum(len(part[LABEL]) for part in parts) < GROUP_ROWS:
                parts.append(group.read(self.schema))
        return joined(parts)
