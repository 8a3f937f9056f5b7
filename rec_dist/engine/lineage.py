"""What a run has from the runs before it."""

from collections.abc import Mapping
from dataclasses import dataclass

from rec_dist.core.records import Record
from rec_dist.core.storage import Location
from rec_dist.engine.row_maps import RowMap


class Period(Record):
    """A stretch of time whose rows have shaped the model."""

    first: float  # microseconds since 1970 or, if `numeric`, plain numbers
    last: float
    numeric: bool
    split: str
    data: str
    identity: str | None = None  # of that split


class Parent(Record):
    """The checkpoint that a run started from."""

    run: str
    step: int
    checksum: int  # of its index


@dataclass(frozen=True)
class Start:
    """All that a worker needs to go on from another run's checkpoint."""

    folder: Location
    parent: Parent
    periods: tuple[Period, ...]
    tables: Mapping[str, RowMap]
    relations: RowMap | None  # of a graph
    keeps_table_states: bool
    keeps_dense_states: bool
    gradient_ratio: float  # of one row's gradient now to then, as the batch size may differ
    baseline: "Start | None" = None
