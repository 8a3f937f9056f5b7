"""Tables as TorchRec sees them, and its planner's choice of where they go."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, EmbeddingCollection, EmbeddingConfig
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import KernelConfig, PlannerError, TopologyFactory, TrainerConfig
from torchrec.distributed.types import ParameterSharding

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.placement import MAX_WIDTH, Placement

_GPU_SHARE_FOR_DENSE_LAYERS = 0.15
_WIDTH_STEP = 4  # FBGEMM wants each shard's width to be a multiple of this


class Slab(NamedTuple):
    """One of TorchRec's tables: all of one of ours or, if that is too wide for FBGEMM, some of its columns."""

    table: str
    rows: int
    first_column: int


@dataclass(frozen=True)
class Plan:
    """Both mappings are by kind of table, and then by TorchRec's name for the slab."""

    slabs: dict[str, dict[str, Slab]]
    shardings: dict[str, dict[str, ParameterSharding]]
    slab_width: int
    slabs_per_table: int


def plan_tables(
    tables: Tables, placement: Placement, sharders: dict[str, Any], batch_size: int, ranks: Ranks, copies: int
) -> Plan:
    """Plan for `batch_size` rows per rank, and `copies` of each table's size counting the optimizer's state.

    The planner is deterministic, so all ranks agree without talking.
    """
    column_shards = ranks.size if any(placement.of(name) == "column_wise" for name in tables.sizes) else 1
    width = -(-tables.width // -(-tables.width // MAX_WIDTH))
    block = _round_up(-(-width // column_shards), _WIDTH_STEP)
    width = min(_round_up(width, block), MAX_WIDTH // block * block)
    columns = range(0, tables.width, width)

    # A field's name may hold characters that a torch module's may not.
    slabs = {
        kind: {f"{kind}{n}_{at}": Slab(name, sizes[name], at) for n, name in enumerate(sizes) for at in columns}
        for kind, sizes in (("single", tables.single), ("listed", tables.listed))
        if sizes
    }
    constraints = {
        key: ParameterConstraints(
            sharding_types=list(placement.choices(slab.table)),
            compute_kernels=["fused", "dense"],
            min_partition=block if placement.of(slab.table) == "column_wise" else None,
        )
        for kind in slabs
        for key, slab in slabs[kind].items()
    }
    modules = nn.ModuleDict({kind: collection_of(slabs[kind], width, in_bags(kind, tables)) for kind in slabs})
    planner = EmbeddingShardingPlanner(
        _topology(ranks, copies),
        batch_size,
        storage_reservation=FixedPercentageStorageReservation(_GPU_SHARE_FOR_DENSE_LAYERS),
        constraints=constraints,
        stats=[],
        debug=False,
    )
    try:
        plan = planner.plan(modules, list({type(sharders[kind]): sharders[kind] for kind in modules}.values()))
    except PlannerError as error:
        raise UserError(f"the tables do not fit on {ranks.size} workers under this sharding: {error}") from None
    return Plan(slabs, {kind: plan.get_plan_for_module(kind) for kind in slabs}, width, len(columns))


def in_bags(kind: str, tables: Tables) -> bool:
    """Whether these tables go in an EmbeddingBagCollection, with one id to a bag, or in an EmbeddingCollection.

    For rows of one weight, of which Poly2 names millions, FBGEMM's CPU update is 30 times slower without bags.
    """
    return kind == "single" or tables.dim == 0


def collection_of(slabs: dict[str, Slab], width: int, bags: bool) -> nn.Module:
    """Holds no memory until it is sharded."""
    collection, config = (
        (EmbeddingBagCollection, EmbeddingBagConfig) if bags else (EmbeddingCollection, EmbeddingConfig)
    )
    configs = [config(slab.rows, width, key, feature_names=[key]) for key, slab in slabs.items()]
    return collection(configs, device=torch.device("meta"))


def _topology(ranks: Ranks, copies: int) -> Topology:
    """The planner does not see a fused optimizer's state, so it is offered only the weights' share of memory."""
    gpu_bytes = None
    if ranks.device.type == "cuda":
        gpu_bytes = torch.cuda.get_device_properties(ranks.device).total_memory // copies
    host_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks.size // copies
    trainer = TrainerConfig(
        world_size=ranks.size, local_world_size=ranks.size, hbm_cap_bytes=gpu_bytes, ddr_cap_bytes=host_bytes
    )
    return TopologyFactory.create_topology(trainer, kernel_config=KernelConfig(compute_device=ranks.device.type))


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
