"""Time one peer's training steps on ready-made batches, and print rows/s. Runs in the peers' environment.

The peer gets every advantage that leaves its model code alone: fused Adam, no penalty, no metrics, no data loader.
"""

import json
import statistics
import sys
import time
from itertools import cycle, islice
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

BATCH, DIM, HIDDEN, CIN = 4096, 16, (400, 400, 400), (64, 64, 64)


def deepctr(model, sizes):
    # Its import would otherwise ask the package index for the latest version.
    sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DeepFM, xDeepFM

    fields = [SparseFeat(f"F{n}", size, DIM) for n, size in enumerate(sizes)]
    if model == "xdeepfm":
        network = xDeepFM(fields, fields, HIDDEN, CIN, cin_split_half=False, cin_activation="linear")
    else:
        network = DeepFM(fields, fields, dnn_hidden_units=HIDDEN if model == "deepfm" else ())
    return network, lambda ids: ids.T.contiguous().float()


def rechub(model, sizes):
    from torch_rechub.basic import layers
    from torch_rechub.basic.features import SparseFeature

    class Network(nn.Module):
        """Its DeepFM with one look-up in place of two and without batch norm. It has no FM or xDeepFM of its own."""

        def __init__(self):
            super().__init__()
            self.fields = [SparseFeature(f"F{n}", size, DIM) for n, size in enumerate(sizes)]
            self.embedding = layers.EmbeddingLayer(self.fields)
            self.linear = layers.LR(len(sizes) * DIM)
            self.pairs = layers.CIN(len(sizes), CIN, split_half=False) if model == "xdeepfm" else layers.FM()
            mlp = layers.MLP(len(sizes) * DIM, dims=HIDDEN).mlp
            plain = nn.Sequential(*(layer for layer in mlp if not isinstance(layer, nn.BatchNorm1d)))
            self.mlp = None if model == "fm" else plain

        def forward(self, x):
            vectors = self.embedding(x, self.fields)
            logits = self.linear(vectors.flatten(1)) + self.pairs(vectors)
            return torch.sigmoid(logits if self.mlp is None else logits + self.mlp(vectors.flatten(1)))

    return Network(), lambda ids: {f"F{n}": column for n, column in enumerate(ids)}


def main(peer, model, precision, seconds, sizes):
    sizes = json.loads(sizes)
    network, as_input = {"deepctr-torch": deepctr, "torch-rechub": rechub}[peer](model, sizes)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    rng = np.random.default_rng(0)
    batches = []
    for _ in range(32):
        ids = (np.array(sizes)[:, None] + 1.0) ** rng.random((len(sizes), BATCH)) - 1
        batches.append((as_input(torch.from_numpy(ids).long()), torch.from_numpy(rng.random(BATCH) < 0.25).float()))
    stream = cycle(batches)

    def seconds_per_step(count):
        start = time.perf_counter()
        for x, labels in islice(stream, count):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                scores = network(x)
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy(scores.float().flatten(), labels).backward()
            optimizer.step()
        return (time.perf_counter() - start) / count

    seconds_per_step(2)
    per_round = max(1, round(float(seconds) / 5 / seconds_per_step(1)))
    print(json.dumps({"rows_per_s": statistics.median(BATCH / seconds_per_step(per_round) for _ in range(5))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
