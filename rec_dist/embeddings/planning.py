"""Tables as TorchRec sees them, and its planner's choice of where they go."""

import os
from dataclasses import dataclass

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import KernelConfig, PlannerError, TopologyFactory, TrainerConfig
from torchrec.distributed.types import ParameterSharding

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.placement import SHARDINGS_BY_DEVICE, Placement

_GPU_SHARE_FOR_DENSE_LAYERS = 0.15
_WIDTH_STEP = 4  # FBGEMM wants each shard's width to be a multiple of this


@dataclass(frozen=True)
class Plan:
    collection: EmbeddingBagCollection  # on the meta device
    shardings: dict[str, ParameterSharding]  # by TorchRec's name for the table
    names: dict[str, str]  # TorchRec's name for a table -> the field's, in the fields' order
    padded_width: int


def plan_tables(
    tables: Tables,
    placement: Placement,
    sharder: EmbeddingBagCollectionSharder,
    batch_size: int,
    ranks: Ranks,
    copies: int,
) -> Plan:
    """Plan for `batch_size` rows per rank, and `copies` of each table's size counting the optimizer's state.

    The planner is deterministic, so all ranks agree without talking.
    """
    # A field's name may hold characters that a torch module's may not.
    names = {f"table{number}": name for number, name in enumerate(tables.sizes)}
    by_column = any(placement.of(name) == "column_wise" for name in tables.sizes)
    block = _round_up(-(-tables.width // (ranks.size if by_column else 1)), _WIDTH_STEP)
    width = _round_up(tables.width, block)
    configs, constraints = [], {}
    for key, name in names.items():
        configs.append(EmbeddingBagConfig(tables.sizes[name], width, key, feature_names=[key]))
        sharding = placement.of(name)
        constraints[key] = ParameterConstraints(
            sharding_types=list(SHARDINGS_BY_DEVICE[ranks.device.type]) if sharding == "auto" else [sharding],
            compute_kernels=["fused", "dense"],
            min_partition=block if sharding == "column_wise" else None,
        )
    collection = EmbeddingBagCollection(configs, device=torch.device("meta"))
    reserve = FixedPercentageStorageReservation(_GPU_SHARE_FOR_DENSE_LAYERS)
    planner = EmbeddingShardingPlanner(
        _topology(ranks, copies),
        batch_size,
        storage_reservation=reserve,
        constraints=constraints,
        stats=[],
        debug=False,
    )
    try:
        shardings = planner.plan(collection, [sharder]).get_plan_for_module("")
    except PlannerError as error:
        raise UserError(f"the tables do not fit on {ranks.size} workers under this sharding: {error}") from None
    return Plan(collection, shardings, names, width)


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
