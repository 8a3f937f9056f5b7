"""How the tables may be held. Plain settings, so that they can be checked without loading TorchRec."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from rec_dist.core.errors import UserError
from rec_dist.core.settings import Settings
from rec_dist.embeddings.memory import Memory
from rec_dist.embeddings.rules import Rule

Sharding = Literal["auto", "table_wise", "column_wise", "row_wise", "table_row_wise", "data_parallel"]

MAX_WIDTH = 1024  # FBGEMM's; a wider table becomes several


class TableSettings(Settings):
    backend: Literal["auto", "local", "sharded"] = "auto"
    sharding: Sharding = "auto"
    table_sharding: dict[str, Sharding] = Field(default_factory=dict)
    table_precision: Literal["fp32", "fp16"] = "fp32"
    exchange_precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    table_memory: Literal["auto", "gpu", "host"] = "auto"
    cache_share: Annotated[float, Field(gt=0, lt=1)] = 0.2

    def sharding_of(self, table: str) -> Sharding:
        return self.table_sharding.get(table, self.sharding)

    @property
    def leaves_backend_open(self) -> bool:
        return self.backend == "auto" and not self._for_sharded_tables()

    def shards(self, rule: Rule, width: int, device: str, workers: int) -> bool:
        """Whether these settings mean the sharded back end. Refuses those that cannot run, or would do nothing."""
        given = self._for_sharded_tables()
        for name, value in given.items():
            if reason := self._objection(name, value, device, workers):
                raise UserError(f"setting {name}={value}: {reason}")
        only_local = rule == "dense" or (rule == "adam" and device == "cpu")
        if self.backend == "local" or (self.leaves_backend_open and (workers == 1 or only_local)):
            return False
        if only_local:
            raise UserError(f"setting table_optimizer={rule}: on {device}, only backend=local has it")
        if rule == "rowwise_adagrad" and ("column_wise" in given.values() or width > MAX_WIDTH):
            raise UserError(
                f"setting table_optimizer={rule} needs whole rows, but column_wise sharding splits them, as "
                f"any sharding does those wider than {MAX_WIDTH:,}"
            )
        return True

    def _for_sharded_tables(self) -> dict[str, object]:
        names = [name for name in TableSettings.model_fields if name not in ("backend", "table_sharding")]
        changed = {name: value for name in names if (value := getattr(self, name)) != getattr(TableSettings(), name)}
        return changed | {f"table_sharding.{table}": how for table, how in self.table_sharding.items() if how != "auto"}

    def _objection(self, name: str, value: object, device: str, workers: int) -> str | None:
        if self.backend == "local":
            return "backend=local does not shard"
        if value == "table_row_wise" and device == "cpu":  # its reduce-scatter hangs on gloo
            return "TorchRec cannot run it on cpu; row_wise can"
        if name in ("table_memory", "cache_share") and device == "cpu":
            return "it has no effect without GPUs"
        if name == "cache_share" and self.table_memory == "gpu":
            return "it has no effect with table_memory=gpu"
        if name == "exchange_precision" and workers == 1:
            return "it has no effect on one worker"
        if "sharding" not in name and {self.sharding, *self.table_sharding.values()} == {"data_parallel"}:
            return "it has no effect on data_parallel tables"
        return None


@dataclass(frozen=True)
class Placement:
    """All that the planner goes by, besides the tables and their optimizer."""

    settings: TableSettings
    device: str
    workers: int
    per_node: int
    room: Memory  # for tables, on each rank
    batch_size: int  # on each rank
    spills: bool  # whether tables that do not fit the GPUs may go to host memory
