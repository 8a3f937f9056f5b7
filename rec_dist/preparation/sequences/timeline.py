"""What the audit needs of a log beyond its histories."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.data.events import Events
from rec_dist.data.histories import Ints
from rec_dist.preparation.sequences.log import Log


class Timeline(NamedTuple):
    events: Events = Events()
    session_names: pa.Array | None = None  # of the ids from 1
    numeric_time: bool = False

    @classmethod
    def of(cls, log: Log, rows: Ints) -> Self:
        sessions = names = None
        if log.sessions is not None:
            log.session_counter.count(log.sessions[rows])
            vocabulary, ids = log.session_counter.choose(1)
            sessions, names = ids[log.sessions[rows]], vocabulary.values
        times = log.times[rows] if log.clock else None
        return cls(Events(times, sessions), names, bool(log.clock and log.clock.numeric_time))

    def period(self, among: NDArray[np.bool_]) -> tuple[float, float] | None:
        if (times := self.events.time) is None or not among.any():
            return None
        return float(times.min(where=among, initial=np.inf)), float(times.max(where=among, initial=-np.inf))
