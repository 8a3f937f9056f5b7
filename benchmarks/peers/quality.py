"""Test AUC of DeepCTR-Torch's models on prepared data, as JSON.

They keep their own penalties and initial weights, train by Adam, and like ours validate twice an epoch.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from sklearn.metrics import log_loss, roc_auc_score

from peers.batches import fields_of
from peers.clicks import deepctr

MODELS = ("lr", "fm", "deepfm", "nfm", "dcn", "dcnv2", "xdeepfm", "autoint")
BATCH, EPOCHS, PATIENCE = 256, 20, 4


def test_auc(model, sizes, splits, seed):
    network = deepctr(model, sizes, seed=seed)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    (x, y), results = splits["train"], []

    def measured(metric, split):
        with torch.no_grad():
            return metric(splits[split][1], network.eval()(splits[split][0]).flatten())

    for half in (half for _ in range(EPOCHS) for half in torch.randperm(len(y)).chunk(2)):
        network.train()
        for rows in half.split(BATCH):
            loss = torch.nn.functional.binary_cross_entropy(network(x[rows]).flatten(), y[rows], reduction="sum")
            optimizer.zero_grad()
            (loss + network.get_regularization_loss()).backward()
            optimizer.step()
        results.append((measured(log_loss, "valid"), measured(roc_auc_score, "test")))
        if results.index(min(results)) < len(results) - PATIENCE:
            break
    return min(results)[1]


def main(data, seed):
    sizes = [field["size"] for field in fields_of(data)]
    tables = {split: np.column_stack(pq.read_table(Path(data, split)).columns) for split in ("train", "valid", "test")}
    splits = {split: (torch.tensor(t[:, 1:]).float(), torch.tensor(t[:, 0]).float()) for split, t in tables.items()}
    print(json.dumps({model: test_auc(model, sizes, splits, int(seed)) for model in MODELS}))


if __name__ == "__main__":
    main(*sys.argv[1:])
