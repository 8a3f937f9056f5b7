"""Test AUC of each model under default settings on a raw Criteo file, beside scikit-learn and DeepCTR-Torch.

Usage: python benchmarks/quality.py FILE. Each seed makes its own split. Needs the peers' environment too.
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from commands import last_json, peer_script
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import rec_dist
from rec_dist.models import MODELS
from rec_dist.models.base import CtrModel


def logistic_regression(data):
    """On the same ids, with its penalty picked on validation."""
    tables = {split: pq.read_table(data / split) for split in ("train", "valid", "test")}
    ids = {split: np.column_stack(table.drop_columns("label").columns) for split, table in tables.items()}
    encoder = OneHotEncoder(handle_unknown="ignore").fit(ids["train"])
    x, y = {split: encoder.transform(ids[split]) for split in ids}, {split: tables[split]["label"] for split in ids}
    fits = [LogisticRegression(C=c, max_iter=1000).fit(x["train"], y["train"]) for c in (0.01, 0.03, 0.1, 0.3)]
    best = min(fits, key=lambda fit: log_loss(y["valid"], fit.predict_proba(x["valid"])))
    scores = best.predict_proba(x["test"])[:, 1]
    return roc_auc_score(y["test"], scores), log_loss(y["test"], scores)


if __name__ == "__main__":
    ours, theirs = defaultdict(list), defaultdict(list)
    for seed in range(3):
        with TemporaryDirectory() as scratch:
            data = Path(scratch, "data")
            rec_dist.prepare("criteo", sys.argv[1], data, seed=seed)
            ours["scikit-learn"].append(logistic_regression(data))
            for model, auc in last_json(*peer_script("quality"), data, seed).items():
                theirs[model].append(auc)
            for model in (name for name in MODELS if issubclass(MODELS[name], CtrModel)):
                rec_dist.train(data, model, Path(scratch, model), seed=seed)
                metrics = rec_dist.evaluate(Path(scratch, model))
                ours[model].append((metrics.auc, metrics.logloss))
    print("| model | AUC by seed | mean AUC | DeepCTR-Torch | mean logloss |\n|---|---|---|---|---|")
    for name, runs in ours.items():
        aucs, losses = zip(*runs, strict=True)
        peer = f"{mean(theirs[name]):.4f}" if name in theirs else ""
        print(
            f"| {name} | {', '.join(f'{auc:.4f}' for auc in aucs)} | {mean(aucs):.4f} | {peer} | {mean(losses):.4f} |"
        )
