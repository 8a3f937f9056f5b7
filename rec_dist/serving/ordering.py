"""One output from all ranks, which need share no disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from rec_dist.core.ranks import Ranks
from rec_dist.serving.score_files import Write


@contextmanager
def in_order_of_ranks(write: Write, ranks: Ranks) -> Iterator[Write]:
    """Pass all ranks' tables to the first rank's `write`. The others' wait on their own disks until the block ends."""
    sizes: list[int] = []
    with TemporaryFile() as spill:

        def set_aside(table: pa.Table) -> None:
            start = spill.tell()
            with pa.ipc.new_stream(spill, table.schema) as stream:
                stream.write_table(table)
            sizes.append(spill.tell() - start)

        yield write if ranks.is_first else set_aside
        spill.seek(0)
        for sender, tables in enumerate(ranks.gather(len(sizes))):
            for number in range(int(tables)):
                counts = np.zeros(ranks.size, np.int64)
                counts[0] = sizes[number] if ranks.rank == sender else 0
                content = ranks.route(counts)(np.frombuffer(bytearray(spill.read(counts[0])), np.uint8))
                if ranks.is_first:
                    write(pa.ipc.open_stream(pa.py_buffer(content)).read_all())
