"""Asking TorchRec's planner where the tables go. It needs neither GPUs nor a process group."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints
from torchrec.distributed.planner.constants import MIN_CW_DIM
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import KernelConfig, PlannerError, Storage, TopologyFactory, TrainerConfig

from rec_dist.core.notices import without_notices
from rec_dist.core.printing import size_text
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.collection import CACHING_KERNEL, meta_collection
from rec_dist.embeddings.memory import Memory, NoRoomError
from rec_dist.embeddings.placement import MAX_WIDTH, Placement
from rec_dist.embeddings.plan import Piece, Plan, Slab
from rec_dist.embeddings.rules import TableOptimizer

_WIDTH_STEP = 4  # FBGEMM wants each shard's width to be a multiple of this
_LEAST_CPU_COLUMNS = 32  # of a shard, for its work to go by its columns rather than its ids
_IDS_IN_A_LIST = 10.0  # a guess, which only sways the balance of work


class _Freedom(NamedTuple):
    """What the planner may resort to."""

    divides_all: bool  # whether any table may go row-wise, and not only one that fits no rank; and none is copied
    kernels: tuple[str, ...]
    shares_columns: bool = False  # whether the tables that are not copied must go column-wise


def plan_tables(tables: Tables, optimizer: TableOptimizer, placement: Placement) -> Plan:
    """The same arguments give the same plan, so all ranks agree without talking."""
    lopsided = _would_idle_ranks(tables, optimizer, placement)
    by_columns = lopsided or any(placement.settings.sharding_of(table) == "column_wise" for table in tables.sizes)
    width = -(-tables.width // -(-tables.width // MAX_WIDTH))
    block = _round_up(-(-width // (placement.workers if by_columns else 1)), _WIDTH_STEP)
    width = min(_round_up(width, block), MAX_WIDTH // block * block)
    slabs = tuple(
        Slab(f"table{number}_{column}", table, rows, column)
        for number, (table, rows) in enumerate(tables.sizes.items())
        for column in range(0, tables.width, width)
    )
    unplaced = Plan(tables, optimizer, placement, width, slabs)
    for freedom in _freedoms(placement, lopsided):
        try:
            with without_notices():
                return _placed(unplaced, freedom, block if by_columns else None)
        except PlannerError:
            continue
    raise NoRoomError(_why_not(unplaced))


def _would_idle_ranks(tables: Tables, optimizer: TableOptimizer, placement: Placement) -> bool:
    """Whether, with whole tables, some CPU ranks would wait for the others' look-ups, and columns could share those."""
    divisible = optimizer.rule != "rowwise_adagrad" and tables.dim >= _LEAST_CPU_COLUMNS * placement.workers
    placed = [table for table, rows in tables.sizes.items() if not _is_small(rows, table in tables.listed, placement)]
    free = all(placement.settings.sharding_of(table) == "auto" for table in placed)
    row_bytes = 4 * (tables.width + sum(optimizer.state_widths(tables.width).values()))
    roomy = row_bytes * sum(tables.sizes.values()) <= placement.room.host  # or the shards' padding is too dear
    return placement.device == "cpu" and divisible and free and roomy and 0 < len(placed) < placement.workers


def _is_small(rows: int, listed: bool, placement: Placement) -> bool:
    """Whether summing all its rows' gradients costs no more than the exchange. The planner only sees that in bags."""
    return rows <= placement.batch_size * (2 if listed else 1)


def _freedoms(placement: Placement, lopsided: bool) -> Iterator[_Freedom]:
    """Row-wise shards come late: frequent ids are small, and would all go to the first rank. Host memory is last."""
    kernel = CACHING_KERNEL if placement.settings.table_memory == "host" else "fused"
    yield _Freedom(False, (kernel,), shares_columns=lopsided)
    yield _Freedom(True, (kernel,))
    if placement.spills:
        yield _Freedom(True, (kernel, CACHING_KERNEL))


def _placed(plan: Plan, freedom: _Freedom, column_block: int | None) -> Plan:
    placement = plan.placement
    constraints = {
        slab.key: ParameterConstraints(
            sharding_types=_choices(plan, slab, freedom),
            compute_kernels=[*freedom.kernels, "dense"],
            min_partition=column_block,
            pooling_factors=[_IDS_IN_A_LIST if slab.table in plan.tables.listed else 1.0],
        )
        for slab in plan.slabs
    }
    # The planner knows table-row-wise shards only for bags and, on a CPU, row-wise ones only without.
    in_bags = {slab: constraints[slab.key].sharding_types == ["table_row_wise"] for slab in plan.slabs}
    modules = nn.ModuleList(
        meta_collection([slab for slab in plan.slabs if in_bags[slab] == bags], plan, bags)
        for bags in sorted(set(in_bags.values()))
    )
    trainer = TrainerConfig(
        world_size=placement.workers,
        local_world_size=placement.per_node,
        hbm_cap_bytes=max(1, placement.room.gpu),  # 0 would mean the default
        ddr_cap_bytes=max(1, placement.room.host),
    )
    topology = TopologyFactory.create_topology(trainer, kernel_config=KernelConfig(compute_device=placement.device))
    planner = EmbeddingShardingPlanner(
        topology,
        placement.batch_size,
        enumerator=_Enumerator(plan, topology, constraints),
        storage_reservation=FixedPercentageStorageReservation(0),
        proposer=[GreedyProposer(use_depth=False), GreedyProposer(), UniformProposer()],
        constraints=constraints,
        stats=[],
        debug=False,
    )
    found = planner.plan(modules, [EmbeddingBagCollectionSharder(), EmbeddingCollectionSharder()])
    chosen = {key: sharding for module in found.plan.values() for key, sharding in module.items()}
    return replace(plan, slabs=tuple(_as_chosen(slab, chosen[slab.key], plan.slab_width) for slab in plan.slabs))


def _choices(plan: Plan, slab: Slab, freedom: _Freedom) -> list[str]:
    placement = plan.placement
    if (named := placement.settings.sharding_of(slab.table)) != "auto":
        return [named]
    if _is_small(slab.rows, slab.table in plan.tables.listed, placement) and not freedom.divides_all:
        return ["data_parallel"]
    whole = plan.memory_of(slab._replace(cached="fused" not in freedom.kernels), slab.rows, plan.slab_width)
    if not (freedom.divides_all or whole.fits(placement.room)):
        return ["row_wise"]
    if freedom.shares_columns:
        return ["column_wise"]
    allowed = {
        "table_wise": True,
        "column_wise": plan.optimizer.rule != "rowwise_adagrad" and plan.slab_width >= 2 * MIN_CW_DIM,
        "row_wise": freedom.divides_all,
    }
    return [sharding for sharding in allowed if allowed[sharding]]


def _as_chosen(slab: Slab, chosen: Any, width: int) -> Slab:
    spec = chosen.sharding_spec
    whole = [(0, 0, slab.rows, width)] * len(chosen.ranks)
    rectangles = [(*shard.shard_offsets, *shard.shard_sizes) for shard in spec.shards] if spec else whole
    pieces = tuple(Piece(rank, *rectangle) for rank, rectangle in zip(chosen.ranks, rectangles, strict=True))
    return slab._replace(sharding=chosen.sharding_type, cached=chosen.compute_kernel == CACHING_KERNEL, pieces=pieces)


class _Enumerator(EmbeddingEnumerator):
    """Lists each table's options with the memory that they really take. TorchRec's figures lack optimizer state."""

    def __init__(self, plan: Plan, topology: Any, constraints: dict[str, Any]) -> None:
        super().__init__(topology, plan.placement.batch_size, constraints)
        self._plan, self._slabs = plan, {slab.key: slab for slab in plan.slabs}

    def populate_estimates(self, sharding_options: list[Any]) -> None:
        # They come out of sets, in an order that differs between processes, and would break ties differently.
        sharding_options.sort(key=lambda option: (option.name, option.sharding_type, option.compute_kernel))
        super().populate_estimates(sharding_options)
        for option in sharding_options:
            cached = option.compute_kernel == CACHING_KERNEL
            slab = self._slabs[option.name]._replace(sharding=option.sharding_type, cached=cached)
            for shard in option.shards:
                memory = self._plan.memory_of(slab, *shard.size)
                shard.storage = Storage(hbm=memory.gpu, ddr=memory.host)


def _why_not(plan: Plan) -> str:
    placement, settings = plan.placement, plan.placement.settings
    cached = placement.spills or settings.table_memory == "host"
    sizes = dict.fromkeys(plan.tables.sizes, Memory())
    for slab in plan.slabs:
        sizes[slab.table] += plan.memory_of(slab._replace(cached=cached), slab.rows, plan.slab_width)
    needed, workers = sum(sizes.values(), Memory()), placement.workers
    reason = (
        f"the tables do not fit: with their optimizer's state they take {needed.text(needed)}, and "
        f"{f'each of {workers} workers' if workers > 1 else 'the worker'} has {placement.room.text(needed)} for them"
    )
    if needed.fits(placement.room * workers):
        largest = max(sizes, key=lambda table: sizes[table].gpu + sizes[table].host)
        size, sharding = size_text(sizes[largest].gpu + sizes[largest].host), settings.sharding_of(largest)
        reason += f". The largest, {largest}, takes {size}, and its sharding is {sharding}: row_wise divides it evenly"
    return reason


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
