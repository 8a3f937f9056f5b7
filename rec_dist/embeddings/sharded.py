"""Tables spread over the ranks by TorchRec, and updated by FBGEMM's fused optimizers."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor
from torch.nn.functional import pad
from torchrec import KeyedJaggedTensor
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv

from rec_dist.core.batch import Ids, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Embeddings, Lookup, Tables, TableShard
from rec_dist.embeddings.placement import Placement
from rec_dist.embeddings.planning import Slab, collection_of, in_bags, plan_tables
from rec_dist.embeddings.rules import BETA1, BETA2, TableOptimizer, apply_step
from rec_dist.layers.packing import permute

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


class ShardedEmbeddings(Embeddings):
    def __init__(
        self, tables: Tables, optimizer: TableOptimizer | None, ranks: Ranks, placement: Placement, batch_size: int
    ) -> None:
        super().__init__(tables, optimizer)
        self.ranks, self.batch_size = ranks, batch_size
        rule, self._state_names = _FUSED_RULES[self.optimizer.rule]
        set_gradient_division(False)  # losses are divided by the global weight already
        fused = {"optimizer": rule, "eps": self.optimizer.epsilon, "beta1": BETA1, "beta2": BETA2}
        self.bags = {kind: in_bags(kind, tables) for kind in ("single", "listed")}
        sharders = {
            kind: (EmbeddingBagCollectionSharder if bags else EmbeddingCollectionSharder)(fused)
            for kind, bags in self.bags.items()
        }
        environment = ShardingEnv.from_process_group(dist.group.WORLD)
        copies = 1 + sum(self.optimizer.state_widths(tables.width).values()) // tables.width
        with _without_notices():
            self.plan = plan_tables(tables, placement, sharders, batch_size, ranks, copies)
            # On a CPU, FBGEMM's data-parallel kernel pools even when told not to. Such tables need none of it.
            self.plain = {
                key: torch.zeros(slab.rows, self.plan.slab_width, device=ranks.device, requires_grad=True)
                for key, slab in self._slabs("listed", replicated=True)
            }
            self.modules = {}
            for kind, slabs in self.plan.slabs.items():
                if slabs := {key: slab for key, slab in slabs.items() if key not in self.plain}:
                    collection = collection_of(slabs, self.plan.slab_width, self.bags[kind])
                    shardings = {key: self.plan.shardings[kind][key] for key in slabs}
                    self.modules[kind] = sharders[kind].shard(collection, shardings, environment, ranks.device)
        # FBGEMM would average a row's squared gradient over its padding too. A larger gradient at a lower rate
        # makes up for that.
        self.gain = (self.plan.slab_width / tables.width) ** 0.5 if self.optimizer.rule == "rowwise_adagrad" else 1.0
        self._replicas = dict(self._find_replicas())

    def request(self, ids: Ids) -> Lookup:
        return _ShardedLookup(self, ids)

    def shards(self) -> list[TableShard]:
        shards = [*(shard for _, shard in self._replicas.values()), *self._fused()]
        return [shard for shard in shards if shard.values.numel()]

    def sharding_of(self, table: str) -> tuple[str, Iterable[int]]:
        plan = self.plan
        parts = [
            plan.shardings[kind][key]
            for kind in plan.slabs
            for key, slab in plan.slabs[kind].items()
            if slab.table == table
        ]
        workers = {rank for part in parts for rank in part.ranks or range(self.ranks.size)}
        return ", ".join(dict.fromkeys(part.sharding_type for part in parts)), sorted(workers)

    def set_learning_rate(self, learning_rate: float) -> None:
        super().set_learning_rate(learning_rate)
        for module in self.modules.values():
            for group in module.fused_optimizer.param_groups:
                group["lr"] = learning_rate / self.gain
            module.fused_optimizer.step()  # all it does is hand the rate to the kernels

    def update_replicas(self) -> None:
        step = self.next_step()
        for key, (parameter, shard) in self._replicas.items():
            # TorchRec has averaged its own tables' gradients.
            total = self.ranks.sum(parameter.grad) if key in self.plain else parameter.grad * self.ranks.size
            apply_step(step, shard.values, shard.states, self._unpadded(total, shard.first_column) / self.gain)
        for parameter, _ in self._replicas.values():  # only now, as TorchRec's are slices of one tensor
            parameter.grad = None

    def _find_replicas(self) -> Iterator[tuple[str, tuple[Any, TableShard]]]:
        """Data-parallel tables have no fused optimizer: they are plain parameters, for us to update."""
        parameters = dict(self.modules["single"].named_parameters()) if self.tables.single else {}
        for kind in self.plan.slabs:
            for key, slab in self._slabs(kind, replicated=True):
                parameter = self.plain[key] if key in self.plain else parameters[self._weight_name(kind, key)]
                values = self._unpadded(parameter, slab.first_column)
                widths = self.optimizer.state_widths(values.shape[1])
                states = {name: values.new_empty(len(values), width) for name, width in widths.items()}
                yield key, (parameter, TableShard(slab.table, 0, slab.first_column, values, states, replicated=True))

    def _fused(self) -> Iterator[TableShard]:
        for kind, module in self.modules.items():
            weights, all_states = module.state_dict(), module.fused_optimizer.state_dict()["state"]
            for key, slab in self._slabs(kind, replicated=False):
                name = self._weight_name(kind, key)
                for shard in weights[name].local_shards():
                    offsets = shard.metadata.shard_offsets
                    column = slab.first_column + offsets[1]
                    states = {
                        ours: self._unpadded(_part_at(all_states[name][f"{key}.{theirs}"], offsets), column)
                        for ours, theirs in self._state_names.items()
                    }
                    yield TableShard(
                        slab.table, offsets[0], column, self._unpadded(shard.tensor, column), states, False
                    )

    def _slabs(self, kind: str, replicated: bool) -> Iterator[tuple[str, Slab]]:
        for key, slab in self.plan.slabs.get(kind, {}).items():
            if (self.plan.shardings[kind][key].sharding_type == "data_parallel") == replicated:
                yield key, slab

    def _weight_name(self, kind: str, key: str) -> str:
        return f"{'embedding_bags' if self.bags[kind] else 'embeddings'}.{key}.weight"

    def _unpadded(self, tensor: Tensor, first_column: int) -> Tensor:
        return tensor.detach()[:, : max(0, self.tables.width - first_column)]


class _ShardedLookup(Lookup):
    def __init__(self, tables: ShardedEmbeddings, ids: Ids) -> None:
        self._tables, self._batch_size = tables, ids.single.shape[1]
        parts = [*ids.single, *ids.listed.split(list(ids.counts))] if ids.counts else ids.single
        self._ids = dict(zip(tables.tables.sizes, parts, strict=True))
        self._contexts = {kind: module.create_context() for kind, module in tables.modules.items()}
        # The first wait is for the sizes alone. The ids then travel while the step before this one computes.
        self._arriving = {
            kind: module.input_dist(self._contexts[kind], self._features(kind)).wait()
            for kind, module in tables.modules.items()
        }

    def rows(self) -> Rows:
        dim = self._tables.tables.dim
        self._outputs = {
            kind: self._single() if kind == "single" else self._listed() for kind in self._tables.plan.slabs
        }
        nothing = torch.empty(0, dim + 1, device=self._tables.ranks.device)
        single = self._outputs.get("single", nothing.expand(self._batch_size, -1, -1)).detach()
        listed = self._outputs.get("listed", nothing).detach()
        return Rows(*(part.contiguous() for rows in (single, listed) for part in (rows[..., :dim], rows[..., dim])))

    def update(self, gradients: Rows) -> None:
        for kind, output in self._outputs.items():
            vectors, weights = gradients[:2] if kind == "single" else gradients[2:]
            padded = torch.cat([vectors, pad(weights[..., None], (0, output.shape[-1] - vectors.shape[-1] - 1))], -1)
            output.backward(padded if self._tables.gain == 1 else padded * self._tables.gain)
        self._tables.update_replicas()

    def _features(self, kind: str) -> KeyedJaggedTensor:
        tables = self._tables
        parts = {key: self._ids[slab.table] for key, slab in tables.plan.slabs[kind].items() if key not in tables.plain}
        values, counts = torch.cat(list(parts.values())), [len(part) for part in parts.values()]
        # Bags hold one id or none. Without them any lengths would do, and even ones spread the work.
        stride = max(1, *counts) if tables.bags[kind] else tables.batch_size
        totals = torch.tensor(counts, dtype=torch.int32).to(values.device, non_blocking=True)
        lengths = (
            totals[:, None] + torch.arange(stride - 1, -1, -1, dtype=torch.int32, device=values.device)
        ) // stride
        return KeyedJaggedTensor(list(parts), values, lengths=lengths.flatten(), stride=stride, length_per_key=counts)

    def _arrived(self, kind: str) -> Any:
        module = self._tables.modules[kind]
        if self._tables.optimizer.rule == "adam":  # FBGEMM counts look-ups as steps, those of validation too
            module.fused_optimizer.set_optimizer_step(self._tables.steps_taken)
        return module.compute_and_output_dist(self._contexts[kind], self._arriving[kind].wait()).wait()

    def _single(self) -> Tensor:
        found, plan = self._arrived("single"), self._tables.plan
        slabs, keys = found.values().unflatten(1, (-1, plan.slab_width)), tuple(plan.slabs["single"])
        if keys != tuple(found.keys()):
            slabs = permute(slabs, 1, *_places(keys, tuple(found.keys()), slabs.device))
        return slabs.reshape(len(slabs), -1, plan.slabs_per_table * plan.slab_width)

    def _listed(self) -> Tensor:
        tables, count = self._tables, self._tables.plan.slabs_per_table
        found = self._arrived("listed") if "listed" in tables.modules else {}
        parts = []
        for key, slab in tables.plan.slabs["listed"].items():
            ids = self._ids[slab.table]
            if key in tables.plain:
                parts.append(tables.plain[key].index_select(0, ids))
            else:
                parts.append(found[key][: len(ids)] if tables.bags["listed"] else found[key].values())
        return torch.cat([torch.cat(parts[slab::count]) for slab in range(count)], dim=1)


@cache
def _places(keys: tuple[str, ...], among: tuple[str, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """TorchRec returns the tables in the order of their shardings."""
    order = torch.tensor([among.index(key) for key in keys], device=device)
    return order, order.argsort()


def _part_at(state: Any, offsets: list[int]) -> Tensor:
    """The local part of a sharded optimizer state that starts at `offsets`. A row-wise state has no columns."""
    parts = state.local_shards()
    [tensor] = [part.tensor for part in parts if part.metadata.shard_offsets == offsets[: part.tensor.ndim]]
    return tensor.view(len(tensor), -1) if len(tensor) else tensor.view(0, 1)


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
