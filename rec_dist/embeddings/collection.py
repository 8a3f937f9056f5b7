"""Some slabs as one sharded TorchRec module, updated by FBGEMM's fused optimizer."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torchrec import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import CommType, QCommsConfig, get_qcomm_codecs
from torchrec.distributed.types import CommOp, EnumerableShardingSpec, ParameterSharding, ShardingEnv, ShardMetadata

from rec_dist.core.notices import without_notices
from rec_dist.core.stages import begin
from rec_dist.core.transfers import on_device
from rec_dist.embeddings.base import TableShard
from rec_dist.embeddings.plan import Plan, Slab
from rec_dist.embeddings.rules import BETA1, BETA2

CACHING_KERNEL = "fused_uvm_caching"

# Each rule in FBGEMM, and TorchRec's names for its states.
_FUSED_RULES = {
    "sgd": (EmbOptimType.EXACT_SGD, {}),
    "adagrad": (EmbOptimType.EXACT_ADAGRAD, {"accumulators": "momentum1"}),
    "rowwise_adagrad": (EmbOptimType.EXACT_ROWWISE_ADAGRAD, {"accumulators": "momentum1"}),
    "adam": (EmbOptimType.ADAM, {"momenta": "momentum1", "accumulators": "exp_avg_sq"}),
}

# Both are notes from torch to the authors of TorchRec and FBGEMM, given in every job.
warnings.filterwarnings("ignore", "fbgemm::.* an autograd kernel was not registered")
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


class Collection:
    """An EmbeddingBagCollection with one id to a bag or, without `bags`, an EmbeddingCollection."""

    def __init__(self, slabs: Sequence[Slab], bags: bool, plan: Plan, devices: Sequence[torch.device]) -> None:
        """`devices` are those of all ranks."""
        self.slabs, self.bags, self.plan = slabs, bags, plan
        optimizer, settings = plan.optimizer, plan.placement.settings
        rule, self._state_names = _FUSED_RULES[optimizer.rule]
        fused = {"optimizer": rule, "eps": optimizer.epsilon, "beta1": BETA1, "beta2": BETA2}
        fused["cache_load_factor"] = settings.cache_share
        sharder = EmbeddingBagCollectionSharder if bags else EmbeddingCollectionSharder
        set_gradient_division(False)  # losses are divided by the global weight already
        with without_notices():
            self.module = sharder(fused, _codecs(settings.exchange_precision)).shard(
                meta_collection(slabs, plan, bags),
                {slab.key: _sharding(slab, devices) for slab in slabs},
                ShardingEnv.from_process_group(dist.group.WORLD),
                devices[dist.get_rank()],
            )
        # FBGEMM would average a row's squared gradient over its padding too. A larger gradient at a lower rate
        # makes up for that.
        self.gain = (plan.slab_width / plan.tables.width) ** 0.5 if optimizer.rule == "rowwise_adagrad" else 1.0

    def set_learning_rate(self, learning_rate: float) -> None:
        for group in self.module.fused_optimizer.param_groups:
            group["lr"] = learning_rate / self.gain
        self.module.fused_optimizer.step()  # all it does is hand the rate to the kernels

    def shards(self) -> Iterator[TableShard]:
        weights = self.module.state_dict()  # writes a GPU's cache back to host memory
        for lookup in self.module._lookups:
            lookup.purge()  # or the cache would hide what the caller writes to the shards
        all_states = self.module.fused_optimizer.state_dict()["state"]
        for slab in self.slabs:
            name = f"{'embedding_bags' if self.bags else 'embeddings'}.{slab.key}.weight"
            for shard in weights[name].local_shards():
                offsets = shard.metadata.shard_offsets
                column = slab.first_column + offsets[1]
                unpadded = slice(max(0, self.plan.tables.width - column))
                if (values := shard.tensor.detach()[:, unpadded]).numel():
                    states = {
                        ours: _part_at(all_states[name][f"{slab.key}.{theirs}"], offsets)[:, unpadded]
                        for ours, theirs in self._state_names.items()
                    }
                    yield TableShard(slab.table, offsets[0], column, values, states, replicated=False)


class Exchange:
    """One batch's ids on their way to a collection, then its rows on their way back, then their gradients."""

    def __init__(self, collection: Collection, ids: dict[str, Tensor]) -> None:
        self._collection, self._module = collection, collection.module
        self._ids = {slab: ids[slab.table] for slab in collection.slabs}
        self._context = self._module.create_context()
        # This wait is for the sizes alone. The ids then travel while the step before this one computes.
        self._ids_arriving = self._module.input_dist(self._context, self._features()).wait()

    def look_up(self, steps_taken: int) -> None:
        if self._collection.plan.optimizer.rule == "adam":  # FBGEMM counts look-ups as steps, those of validation too
            self._module.fused_optimizer.set_optimizer_step(steps_taken)
        begin("exchange")
        ids = self._ids_arriving.wait()
        begin("look-up")
        self._rows_arriving = self._module.compute_and_output_dist(self._context, ids)

    def read_into(self, rows: dict[str, Tensor]) -> None:
        """Fill each table's `rows`, one for each id."""
        begin("exchange")
        found = self._rows_arriving.wait()
        begin("look-up")
        self._keys = list(found.keys())
        self._outputs = [found.values()] if self._collection.bags else [found[key].values() for key in self._keys]
        for ours, theirs in self._paired(rows, [output.detach() for output in self._outputs]):
            ours.copy_(theirs)

    def update(self, gradients: dict[str, Tensor]) -> None:
        padded, gain = [torch.zeros_like(output) for output in self._outputs], self._collection.gain
        for ours, theirs in self._paired(gradients, padded):
            theirs.copy_(ours)
        torch.autograd.backward(self._outputs, padded if gain == 1 else [part.mul_(gain) for part in padded])

    def _paired(self, rows: dict[str, Tensor], outputs: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each slab, the same cells in a table's `rows` and in TorchRec's padded `outputs`."""
        width = self._collection.plan.slab_width
        parts = dict(zip(self._keys, outputs[0].split(width, 1) if self._collection.bags else outputs, strict=True))
        for slab in self._ids:
            ours = rows[slab.table][:, slab.first_column : slab.first_column + width]
            yield ours, parts[slab.key][: ours.shape[0], : ours.shape[1]]

    def _features(self) -> KeyedJaggedTensor:
        values, counts = torch.cat(list(self._ids.values())), [len(part) for part in self._ids.values()]
        # Bags hold one id or none. Without them any lengths would do, and even ones spread the work.
        stride = max(1, *counts) if self._collection.bags else self._collection.plan.placement.batch_size
        totals = on_device(np.array(counts, np.int32), values.device)
        remainders = torch.arange(stride - 1, -1, -1, dtype=torch.int32, device=values.device)
        lengths = ((totals[:, None] + remainders) // stride).flatten()
        keys = [slab.key for slab in self._ids]
        return KeyedJaggedTensor(keys, values, lengths=lengths, stride=stride, length_per_key=counts)


def meta_collection(slabs: Sequence[Slab], plan: Plan, bags: bool) -> nn.Module:
    """Holds no memory until it is sharded."""
    collection, config = (
        (EmbeddingBagCollection, EmbeddingBagConfig) if bags else (EmbeddingCollection, EmbeddingConfig)
    )
    data_type = DataType(plan.placement.settings.table_precision.upper())
    configs = [
        config(slab.rows, plan.slab_width, slab.key, data_type, [slab.key], init_fn=_left_as_it_is) for slab in slabs
    ]
    return collection(configs, device=torch.device("meta"))


def _left_as_it_is(weights: Tensor) -> Tensor:
    return weights


def _sharding(slab: Slab, devices: Sequence[torch.device]) -> ParameterSharding:
    shards = [
        ShardMetadata([row, column], [rows, columns], f"rank:{rank}/{devices[rank]}")
        for rank, row, column, rows, columns in slab.pieces
    ]
    return ParameterSharding(
        sharding_type=slab.sharding,
        compute_kernel=CACHING_KERNEL if slab.cached else "fused",
        ranks=[piece.rank for piece in slab.pieces],
        sharding_spec=EnumerableShardingSpec(shards),
    )


def _codecs(precision: str) -> dict[str, Any] | None:
    """Gradients always go as bf16: those of a large batch's mean loss are too small for fp16."""
    if precision == "fp32":
        return None
    return {exchange.name: get_qcomm_codecs(QCommsConfig(CommType(precision), CommType.BF16)) for exchange in CommOp}


def _part_at(state: Any, offsets: list[int]) -> Tensor:
    """The local part of a sharded optimizer state that starts at `offsets`. A row-wise state has no columns."""
    parts = (part for part in state.local_shards() if len(part.tensor))
    [tensor] = [part.tensor for part in parts if part.metadata.shard_offsets == offsets[: part.tensor.ndim]]
    return tensor.detach().view(len(tensor), -1)
