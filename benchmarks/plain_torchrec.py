"""DeepFM on the `criteo` workload in a plain TorchRec loop, in turns with rec-dist's sharded back end.

    torchrun --nproc-per-node N [torchrun's options for several nodes] benchmarks/plain_torchrec.py [--device cuda]

The loop follows TorchRec's DLRM example: its planner, Adagrad in the backward pass, DistributedModelParallel and
TrainPipelineSparseDist. It has rec-dist's precision, fused Adam for the MLP, and ready-made batches.
"""

import json
import os
import time
from argparse import ArgumentParser
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.types import ShardedTensor
from torchrec.optim.optimizers import in_backward_optimizer_filter

from rec_dist.core.hardware import Hardware
from rec_dist.core.machine import keep_heap
from rec_dist.core.progress import silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import LABEL, Schema
from rec_dist.data.reader import Reader
from rec_dist.data.workloads import Shape, write_workload
from rec_dist.engine.bench import bench
from rec_dist.engine.job import Job
from rec_dist.engine.settings import Recipe
from rec_dist.launchers.worker import join_through

DIM, HIDDEN = 16, (400, 400, 400)
WIDTH = DIM + 4  # a vector and a first-order weight in one look-up, padded as FBGEMM needs
BATCHES, WARM_UP_STEPS = 32, 5


class DeepFM(nn.Module):
    def __init__(self, job):
        super().__init__()
        fields, self.device, self.bf16 = job.schema.fields, job.device, job.bf16
        configs = [EmbeddingBagConfig(f.size, WIDTH, f"table_{f.name}", feature_names=[f.name]) for f in fields]
        self.tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
        layers = [(nn.Linear(*widths), nn.ReLU(inplace=True)) for widths in pairwise([len(fields) * DIM, *HIDDEN])]
        self.mlp = nn.Sequential(*(module for layer in layers for module in layer), nn.Linear(HIDDEN[-1], 1))

    def forward(self, batch):
        rows = self.tables(batch.sparse_features).values().unflatten(1, (-1, WIDTH))
        parts = rows.split([DIM, 1, WIDTH - DIM - 1], 2)
        vectors, weights = parts[0], parts[1]
        pairs = 0.5 * (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2)))
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16):
            deep = self.mlp(vectors.flatten(1))
        loss = nn.functional.binary_cross_entropy_with_logits((weights.sum(1) + deep)[:, 0] + pairs, batch.labels)
        return loss, loss.detach()


class PlainLoop:
    def __init__(self, job, ranks, all_fused):
        """Left to itself, the planner keeps small tables on every rank, without the fused kernel."""
        model, self._job, self._ranks = DeepFM(job), job, ranks
        _apply_optimizer_in_backward(torch.optim.Adagrad, model.tables.parameters(), {"lr": 0.02})
        fused = {
            table.name: ParameterConstraints(compute_kernels=["fused"])
            for table in model.tables.embedding_bag_configs()
        }
        topology = Topology(ranks.size, job.device, local_world_size=int(os.environ["LOCAL_WORLD_SIZE"]))
        planner = EmbeddingShardingPlanner(
            topology, job.batch_size // ranks.size, constraints=fused if all_fused else None
        )
        plan = planner.collective_plan(model, [EmbeddingBagCollectionSharder()], dist.group.WORLD)
        self._model = DistributedModelParallel(model, device=ranks.device, plan=plan)
        dense = [parameter for _, parameter in in_backward_optimizer_filter(self._model.named_parameters())]
        self._pipeline = TrainPipelineSparseDist(self._model, torch.optim.Adam(dense, fused=True), ranks.device)
        self._batches = cycle(ready_batches(job, ranks))
        before = [table.clone() for table in self._tables()]
        self.rate(WARM_UP_STEPS)
        # Under some kernels the loss falls while the tables stay as they were, and such a loop would be quick.
        assert before
        assert not any(map(torch.equal, before, self._tables())), "a table does not train"

    def rate(self, steps):
        self._ranks.barrier()
        start = time.perf_counter()
        *_, loss = (self._pipeline.progress(self._batches) for _ in range(steps))
        assert loss.isfinite()
        return steps * self._job.batch_size / max(self._ranks.gather(time.perf_counter() - start))

    def _tables(self):
        for name, table in self._model.state_dict().items():
            if name.startswith("tables."):
                yield from (
                    (shard.tensor for shard in table.local_shards()) if isinstance(table, ShardedTensor) else [table]
                )


def ready_batches(job, ranks):
    names, batches = [field.name for field in job.schema.fields], []
    reader = Reader(job.data, job.schema, "train", job.batch_size, ranks.rank, ranks.size, 0)
    for columns in islice(reader.batches(0, reader.steps_per_epoch), BATCHES):
        ids = torch.from_numpy(np.concatenate([columns[name] for name in names]))
        features = KeyedJaggedTensor.from_lengths_sync(names, ids, torch.ones_like(ids))
        batch = Batch(torch.empty(0), features, torch.tensor(columns[LABEL]).float())
        batches.append(batch.pin_memory() if job.device == "cuda" else batch)
    return batches


def main(options, data):
    store, rank, size = next(dist.rendezvous("env://"))
    ranks = Ranks(rank, size, torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if options.device == "cuda" else "cpu"))
    join_through(dist.PrefixStore("plain", store), ranks)
    keep_heap(of_any_size=True)
    write_workload("criteo", data, shape=Shape(fields=4, rows=2048) if options.small else Shape())
    recipe = Recipe.parse("deepfm", {"backend": "sharded", "device": options.device, "batch_size": options.batch_size})
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    hardware = replace(Hardware.here(), gpus=size * (options.device == "cuda"), ranks_per_node=per_node)
    job, samples = Job.resolve(data, Schema.load(data), recipe, size, hardware), defaultdict(list)
    loops = {"the planner's choice": PlainLoop(job, ranks, False), "all tables fused": PlainLoop(job, ranks, True)}
    for _ in range(options.repeats):
        ours = bench(job, options.seconds, ranks, silent)
        samples["rec-dist"].append({"rows_per_s": ours.rows_per_s, "precision": ours.precision})
        for name, loop in loops.items():
            steps = max(1, round(options.seconds / 5 * loop.rate(2) / job.batch_size))
            samples[name].append({"rows_per_s": median(loop.rate(steps) for _ in range(5))})
    if ranks.is_first:
        print(json.dumps(samples))
    ranks.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-size", type=int, default=4096, help="of all ranks together")
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--small", action="store_true")
    with TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
