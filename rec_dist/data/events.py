"""When and in which session each interaction took place. Training never reads this."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import Sequences, Shard
from rec_dist.core.storage import Location
from rec_dist.data.histories import read_table, write_table

EVENTS_FILE = "histories/events.parquet"


class Events(NamedTuple):
    """In the order of `Histories.items`. Either is None if the input did not have it."""

    time: NDArray[np.float64] | None = None
    session: NDArray[np.int32] | None = None  # 0 for a row without one

    def save(self, folder: Location) -> Shard | None:
        columns = {name: column for name, column in self._asdict().items() if column is not None}
        return write_table(folder, EVENTS_FILE, pa.table(columns), repetitive=True) if columns else None

    @classmethod
    def load(cls, folder: Location, sequences: Sequences) -> Self:
        table = read_table(folder, sequences.events) if sequences.events else pa.table({})
        return cls(**{name: table[name].to_numpy() for name in table.column_names})
