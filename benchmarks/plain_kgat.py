"""KGAT as it is usually written, in plain torch: the baseline for its speed and its recall.

Every step passes along the whole graph, by `torch.sparse.mm` on CSR, and fused Adam updates every row. Its batches are
ready-made. RecBole's own KGAT needs a DGL that no longer installs beside a current torch.

    python benchmarks/plain_kgat.py DATA SEED [LEARNING_RATE L2]
"""

import json
import sys
import time
import warnings
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn
from torch.nn.functional import dropout, leaky_relu, normalize, softplus

from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Schema
from rec_dist.data.graphs import Graph
from rec_dist.data.histories import Histories
from rec_dist.tasks.graph.attention import fixed_weights
from rec_dist.tasks.graph.samples import NODES, RELATIONS, GraphSamples

WIDTHS, BATCH_SIZES = (64, 64, 32, 16), (1024, 2048)
warnings.filterwarnings("ignore", "Sparse")


class PlainKgat(nn.Module):
    def __init__(self, graph, l2, device):
        super().__init__()
        self.graph, self.l2, self.device = graph, l2, device
        self.heads = torch.arange(graph.nodes).repeat_interleave(torch.tensor(graph.degrees)).to(device)
        self.relations, self.tails = (torch.tensor(ids).long().to(device) for ids in (graph.relations, graph.tails))
        kinds = int(self.relations.max()) + 1
        self.nodes, self.shifts, self.projections = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
            for shape in [(graph.nodes, 64), (kinds, 64), (kinds, 64, 64)]
        )
        self.sums, self.products = (nn.ModuleList(nn.Linear(*w) for w in pairwise(WIDTHS)) for _ in range(2))
        self.to(device).weigh(fixed_weights(graph).to(device))

    def weigh(self, weights):
        places, shape = torch.stack([self.heads, self.tails]), [self.graph.nodes] * 2
        self.matrix = torch.sparse_coo_tensor(places, weights, shape).coalesce().to_sparse_csr()

    def forward(self):
        own, layers = self.nodes, [self.nodes]
        for of_sum, of_product in zip(self.sums, self.products, strict=True):
            message = torch.sparse.mm(self.matrix, own)
            own = leaky_relu(of_sum(own + message), 0.2) + leaky_relu(of_product(own * message), 0.2)
            own = dropout(own, 0.1, self.training)
            layers.append(normalize(own))
        return torch.cat(layers, 1)

    def loss(self, columns):
        nodes = torch.from_numpy(columns[NODES]).long().to(self.device)
        if RELATIONS not in columns:
            user, liked, other = vectors = self()[nodes]
            return softplus((user * (other - liked)).sum(1)).mean() + self.l2 / 2 * vectors.square().sum((0, 2)).mean()
        relations = torch.from_numpy(columns[RELATIONS]).to(self.device)
        vectors = self.nodes[nodes.T] @ self.projections.index_select(0, relations)
        (head, tail, other), shift = vectors.unbind(1), self.shifts[relations]
        margin = (head + shift - tail).square().sum(1) - (head + shift - other).square().sum(1)
        return (softplus(margin) + self.l2 / 2 * (vectors.square().sum((1, 2)) + shift.square().sum(1))).mean()

    @torch.no_grad()
    def attend(self):
        scores = torch.empty(len(self.heads))
        for relation, (projection, shift) in enumerate(zip(self.projections, self.shifts, strict=True)):
            edges = self.relations == relation
            head, tail = (self.nodes[ends[edges]] @ projection for ends in (self.heads, self.tails))
            scores[edges] = (tail * (head + shift).tanh()).sum(1).exp()
        self.weigh(scores / torch.zeros(len(self.nodes)).index_add_(0, self.heads, scores)[self.heads])


class Trainer:
    def __init__(self, data, seed=0, learning_rate=3e-3, l2=2e-2, device="cpu"):
        torch.manual_seed(seed)
        schema = Schema.load(data)
        self.graph, self.histories = Graph.load(data, schema), Histories.load(data, schema)
        self.samples = GraphSamples(self.graph, self.histories, *BATCH_SIZES, Ranks(), seed)
        self.model = PlainKgat(self.graph, l2, device)
        self.optimizers = [torch.optim.Adam(self.model.parameters(), learning_rate, fused=True) for _ in range(2)]

    def step(self, columns):
        self.model.zero_grad()
        (loss := self.model.loss(columns)).backward()
        self.optimizers[RELATIONS in columns].step()
        return loss

    @torch.no_grad()
    def recall(self, split):
        vectors = self.model.eval()()
        self.model.train()
        scores = vectors[self.graph.user_nodes[1:-1].tolist()] @ vectors[self.graph.item_nodes[1:-1].tolist()].T
        histories, recalls = self.histories, []
        for user, (first, number) in enumerate(zip(*histories.targets(split, "kgat", False), strict=True)):
            own = histories.items[histories.starts[user] :][: first + number] - 1
            if number:
                scores[user, own[:first]] = -torch.inf
                recalls.append(np.isin(own[first:], scores[user].topk(20).indices).mean())
        return np.mean(recalls)


@cache
def warm_trainer(data, device):
    """With some batches of each phase."""
    trainer = Trainer(Path(data), device=device)
    firsts, counts = (0, trainer.samples.phase_steps[0]), (3, 20)
    phases = [
        [next(trainer.samples.batches(first, first + 1))] * count for first, count in zip(firsts, counts, strict=True)
    ]
    for batches in phases:
        trainer.step(batches[0])
    return trainer, phases


def speed(data, device):
    def seconds(columns):
        start = time.perf_counter()
        trainer.step(columns).item()  # waits for a GPU
        return time.perf_counter() - start

    trainer, phases = warm_trainer(data, device)
    step_seconds, rows = [median(map(seconds, batches)) for batches in phases], trainer.samples.rows
    epoch = np.dot(step_seconds, trainer.samples.phase_steps)
    return {"step_seconds": step_seconds, "epoch_rows": rows, "rows_per_s": rows / epoch}


def recall(data, seed, *recipe):
    """The test recall at the best validation. It stops after four validations, five epochs apart, without a gain."""
    trainer, results, start = Trainer(data, int(seed), *map(float, recipe)), [], time.perf_counter()
    per_epoch = trainer.samples.steps_per_epoch
    for epoch in range(1000):
        for columns in trainer.samples.batches(epoch * per_epoch, (epoch + 1) * per_epoch):
            trainer.step(columns)
        trainer.model.attend()
        if epoch % 5 == 4:
            results.append({"valid": trainer.recall("valid"), "test": trainer.recall("test"), "epochs": epoch + 1})
            if (best := max(results, key=lambda result: result["valid"])) not in results[-4:]:
                break
    return best | {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    print(json.dumps(recall(Path(sys.argv[1]), *sys.argv[2:])))
