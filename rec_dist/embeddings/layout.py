"""Where a job's tables lie, as a run records it."""

from rec_dist.core.records import Record


class TableLayout(Record):
    table: str
    rows: int
    width: int
    sharding: str  # one of TorchRec's types, or local
    workers: tuple[int, ...]  # those that hold some or all of it


class Layout(Record):
    tables: tuple[TableLayout, ...] = ()
    worker_bytes: tuple[int, ...] = ()  # of tables and their optimizer's state

    @property
    def parameters(self) -> int:
        return sum(table.rows * table.width for table in self.tables)
