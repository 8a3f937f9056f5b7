"""Where each part of each table goes, and the memory that it takes there."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.memory import Memory
from rec_dist.embeddings.placement import Placement
from rec_dist.embeddings.rules import TableOptimizer

_CACHE_INDEX_BYTES = 4  # for each row of a cached table
_CACHE_SLOT_BYTES = 16  # which row a slot holds, and when it was last used
_WORKING_COPIES = 2  # of a data-parallel table, in a step: the rows as read, and their gradients


class Piece(NamedTuple):
    """A rectangle of a slab."""

    rank: int
    first_row: int
    first_column: int
    rows: int
    columns: int


class Slab(NamedTuple):
    """One of TorchRec's tables: all of one of ours or, if that is too wide for FBGEMM, some of its columns."""

    key: str  # a field's name may hold characters that a torch module's may not
    table: str
    rows: int
    first_column: int
    sharding: str = "auto"
    cached: bool = False  # whether it lies in host memory, with a cache on the GPU
    pieces: tuple[Piece, ...] = ()

    @property
    def replicated(self) -> bool:
        return self.sharding == "data_parallel"


@dataclass(frozen=True)
class Plan:
    tables: Tables
    optimizer: TableOptimizer
    placement: Placement
    slab_width: int  # with padding
    slabs: tuple[Slab, ...]

    @property
    def replicated(self) -> dict[str, int]:
        """The row counts of the tables that every rank holds whole."""
        return {slab.table: slab.rows for slab in self.slabs if slab.replicated}

    def sharding_of(self, table: str) -> tuple[str, Iterable[int]]:
        slabs = [slab for slab in self.slabs if slab.table == table]
        workers = {piece.rank for slab in slabs for piece in slab.pieces if piece.rows}
        return ", ".join(dict.fromkeys(slab.sharding for slab in slabs)), sorted(workers)

    def collections(self) -> list[tuple[list[Slab], bool]]:
        """The slabs that travel together, and whether in bags, which pad each table's ids to the longest's count."""
        slabs = [slab for slab in self.slabs if not slab.replicated]
        lists = {slab.table for slab in slabs} & self.tables.listed.keys()
        # FBGEMM's CPU update is 3 times slower without bags, and up to 30 times for rows of one weight.
        lists_in_bags = self.tables.dim == 0 or (self.placement.device == "cpu" and len(lists) <= 2)
        groups = defaultdict(list)
        for slab in slabs:
            if slab.sharding == "row_wise":  # in bags, every rank would answer every id; on gloo, that also hangs
                groups["entries"].append(slab)
            elif slab.table in lists:
                groups["lists" if lists_in_bags or slab.sharding == "table_row_wise" else "entries"].append(slab)
            else:
                groups["single"].append(slab)
        return [(group, name != "entries") for name, group in groups.items()]

    def memory_by_rank(self, table: str | None = None) -> list[Memory]:
        """Of one table, or of all."""
        memory = [Memory()] * self.placement.workers
        for slab in (slab for slab in self.slabs if table in (None, slab.table)):
            for piece in slab.pieces:
                memory[piece.rank] += self.memory_of(slab, piece.rows, piece.columns)
        return memory

    def memory_of(self, slab: Slab, rows: int, columns: int) -> Memory:
        """What FBGEMM allocates for a piece. Its optimizers' state is always fp32."""
        settings, device = self.placement.settings, self.placement.device
        if slab.replicated:
            columns = min(columns, self.tables.width - slab.first_column)
        states = 4 * rows * sum(self.optimizer.state_widths(columns).values())
        if slab.replicated:
            return Memory.on(device, states + 4 * rows * columns * (1 + _WORKING_COPIES))
        values = rows * columns * (2 if settings.table_precision == "fp16" else 4)
        if not slab.cached:
            return Memory.on(device, values + states)
        cache = rows * _CACHE_INDEX_BYTES + int(settings.cache_share * (values + rows * _CACHE_SLOT_BYTES))
        # One number for each row stays on the GPU. Larger states lie in host memory, and have no cache.
        return Memory(cache, values) + Memory.on(device if self.optimizer.rule == "rowwise_adagrad" else "cpu", states)
