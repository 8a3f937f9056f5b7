"""Interactions in the order of their files, at 16 or 20 bytes each: what every format is read into."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.progress import Report
from rec_dist.core.schema import Source
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import AnyBlock, parse_blocks
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.splits import Splits


class Interactions(NamedTuple):
    users: pa.Array
    items: pa.Array
    times: Floats
    sessions: pa.Array | None = None


class Log:
    """Users, items and sessions are the provisional codes of its counters.

    The `clock` says how times are spelled. Without one, they are all 0, and only the order of the rows tells.
    """

    def __init__(
        self,
        files: RawFiles,
        blocks: Iterable[AnyBlock],
        parse: Callable[[AnyBlock], Interactions],
        report: Report,
        clock: Source | None = None,
    ) -> None:
        self.user_counter, self.item_counter, self.session_counter = ValueCounter(), ValueCounter(), ValueCounter()
        self.clock = clock
        self._rows: Counter[Location] = Counter()

        def coded(block: AnyBlock) -> tuple[Location, list[NDArray[Any]]]:
            users, items, times, sessions = parse(block)
            columns: list[NDArray[Any]] = [self.user_counter.code(users), self.item_counter.code(items), times]
            return block.path, columns if sessions is None else [*columns, self.session_counter.code(sessions)]

        parts = []
        for path, part in parse_blocks("reading", files, blocks, coded, report):
            self._rows[path] += len(part[0])
            parts.append(part)
        self.users, self.items, self.times, *sessions = map(np.concatenate, zip(*parts, strict=True))
        self.sessions: Codes | None = sessions[0] if sessions else None

    def origins(self, parts: Sequence[RawFiles]) -> Splits:
        """For each row, which of the `parts` that were joined to read the log has its file."""
        rows = [sum(self._rows[path] for path in files.paths) for files in parts]
        return np.repeat(np.arange(len(parts), dtype=np.uint8), rows)


def joined(parts: Sequence[RawFiles]) -> RawFiles:
    return RawFiles(tuple(named for files in parts for named in files.named))
