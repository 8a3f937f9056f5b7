"""Which sharding each table may have. Plain settings, so that they can be checked without loading TorchRec."""

from dataclasses import dataclass
from typing import Literal

Sharding = Literal["auto", "table_wise", "column_wise", "row_wise", "data_parallel"]

# Row-wise bags hang on gloo.
SHARDINGS_BY_DEVICE: dict[str, tuple[Sharding, ...]] = {
    "cpu": ("table_wise", "column_wise", "data_parallel"),
    "cuda": ("table_wise", "column_wise", "data_parallel", "row_wise"),
}
MAX_WIDTH = 1024  # FBGEMM's; a wider table becomes several


@dataclass(frozen=True)
class Placement:
    default: Sharding
    by_table: dict[str, Sharding]
    usable: tuple[Sharding, ...]  # what the planner may pick from

    def of(self, table: str) -> Sharding:
        return self.by_table.get(table, self.default)

    def choices(self, table: str) -> tuple[Sharding, ...]:
        return self.usable if self.of(table) == "auto" else (self.of(table),)
