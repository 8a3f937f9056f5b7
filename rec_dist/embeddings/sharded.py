"""Tables spread over the ranks by TorchRec, and updated by FBGEMM's fused optimizers."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv

from rec_dist.core.batch import Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import (
    ADAGRAD_EPSILON,
    Embeddings,
    Lookup,
    TableOptimizer,
    Tables,
    TableShard,
    apply_gradients,
)
from rec_dist.embeddings.placement import Placement
from rec_dist.embeddings.planning import plan_tables

_FUSED_OPTIMIZERS = {"adagrad": EmbOptimType.EXACT_ADAGRAD, "sgd": EmbOptimType.EXACT_SGD}

# Both are notes from torch to the authors of TorchRec and FBGEMM, given in every job.
warnings.filterwarnings("ignore", "fbgemm::.* an autograd kernel was not registered")
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


class ShardedEmbeddings(Embeddings):
    def __init__(
        self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks, placement: Placement, batch_size: int
    ) -> None:
        super().__init__(tables, optimizer)
        self.ranks = ranks
        rule = optimizer.name if optimizer else "sgd"
        set_gradient_division(False)  # losses are divided by the global weight already
        sharder = EmbeddingBagCollectionSharder(
            fused_params={"optimizer": _FUSED_OPTIMIZERS[rule], "eps": ADAGRAD_EPSILON}
        )
        environment = ShardingEnv.from_process_group(dist.group.WORLD)
        with _without_notices():
            self.plan = plan_tables(tables, placement, sharder, batch_size, ranks, copies=2 if rule == "adagrad" else 1)
            self.module = sharder.shard(self.plan.collection, self.plan.shardings, environment, ranks.device)
        # Data-parallel tables have no fused optimizer: they are plain parameters, for us to update.
        parameters = dict(self.module.named_parameters())
        self._replicas = {
            key: parameters[_weight_name(key)]
            for key, sharding in self.plan.shardings.items()
            if sharding.sharding_type == "data_parallel"
        }
        self._replica_accumulators = {
            key: torch.empty_like(p) for key, p in self._replicas.items() if rule == "adagrad"
        }

    def request(self, ids: Tensor) -> Lookup:
        return _ShardedLookup(self, ids)

    def shards(self) -> list[TableShard]:
        weights = self.module.state_dict()
        states = self.module.fused_optimizer.state_dict()["state"]
        shards = []
        for key, name in self.plan.names.items():
            if key in self._replicas:
                shards.append(self._unpadded(name, [0, 0], self._replicas[key], self._replica_accumulators.get(key)))
                continue
            state = states.get(_weight_name(key), {}).get(f"{key}.momentum1")
            stored = [] if state is None else state.local_shards()
            by_offsets = {tuple(part.metadata.shard_offsets): part.tensor for part in stored}
            for shard in weights[_weight_name(key)].local_shards():
                offsets = shard.metadata.shard_offsets
                shards.append(self._unpadded(name, offsets, shard.tensor, by_offsets.get(tuple(offsets))))
        return [shard for shard in shards if shard.values.numel()]

    def _unpadded(self, name: str, offsets: list[int], values: Tensor, accumulators: Tensor | None) -> TableShard:
        row, column = offsets
        kept = max(0, self.tables.width - column)
        replicated = any(values is replica for replica in self._replicas.values())
        accumulators = None if accumulators is None else accumulators[:, :kept]
        return TableShard(name, row, column, values.detach()[:, :kept], accumulators, replicated)

    def set_learning_rate(self, learning_rate: float) -> None:
        super().set_learning_rate(learning_rate)
        fused = self.module.fused_optimizer
        for group in fused.param_groups:
            group["lr"] = learning_rate
        fused.step()  # all it does is hand the rate to the kernels

    def update_replicas(self) -> None:
        for key, replica in self._replicas.items():
            total = replica.grad * self.ranks.size  # TorchRec has averaged it
            apply_gradients(replica.detach(), self._replica_accumulators.get(key), total, self.learning_rate)
        self.module.zero_grad()


class _ShardedLookup(Lookup):
    def __init__(self, tables: ShardedEmbeddings, ids: Tensor) -> None:
        self._tables = tables
        self._context = tables.module.create_context()
        fields, batch = ids.shape
        features = KeyedJaggedTensor(
            keys=list(tables.plan.names),
            values=ids.flatten(),
            lengths=ids.new_ones(ids.numel()),
            stride=batch,
            length_per_key=[batch] * fields,
        )
        # The first wait is for the sizes alone. The ids then travel while the step before this one computes.
        self._arriving = tables.module.input_dist(self._context, features).wait()

    def rows(self) -> Rows:
        tables = self._tables
        pooled = tables.module.compute_and_output_dist(self._context, self._arriving.wait()).wait()
        self._output = pooled.values().unflatten(1, (-1, tables.plan.padded_width))
        self._order = _places(tuple(tables.plan.names), tuple(pooled.keys()), self._output.device)
        output, dim = self._output.detach(), tables.tables.dim
        return Rows(output[..., :dim].index_select(1, self._order), output[..., dim].index_select(1, self._order))

    def update(self, gradients: Rows) -> None:
        dim = self._tables.tables.dim
        padded = torch.zeros_like(self._output)
        padded[:, self._order, :dim] = gradients.vectors
        padded[:, self._order, dim] = gradients.weights
        self._output.backward(padded)
        self._tables.update_replicas()


@cache
def _places(keys: tuple[str, ...], among: tuple[str, ...], device: torch.device) -> Tensor:
    """TorchRec returns the fields in the order of their shardings."""
    return torch.tensor([among.index(key) for key in keys], device=device)


def _weight_name(key: str) -> str:
    return f"embedding_bags.{key}.weight"


@contextmanager
def _without_notices() -> Iterator[None]:
    """TorchRec logs a warning for each data-parallel table, and calls deprecated parts of torch."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logging.disable(before)
