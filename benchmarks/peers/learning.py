"""A peer's way from raw CSV files to a validated DeepFM: python -m peers.learning PEER TRAIN VALID SCRATCH DEVICE

Both bucket counts and keep values seen ten times, as FuxiCTR's Criteo recipe does. They train by fused Adam without
a penalty, and slice their batches from tensors, as their own loaders, which go row by row, are slower.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from parts.learning import BATCH_SIZE, MOST_EPOCHS, VALIDATIONS_PER_EPOCH
from sklearn.metrics import roc_auc_score

from peers.batches import logloss
from peers.clicks import DIM, HIDDEN, deepctr

LEARNING_RATE = 3e-3  # at which DeepCTR-Torch finds the signal sooner than at its default of 1e-3
MIN_COUNT = 10


def by_deepctr(train, valid, scratch, device):
    """It prepares nothing itself. Its examples use pandas and LabelEncoder, which is slower than this."""
    frames, sizes = [pd.read_csv(path, engine="pyarrow", dtype_backend="pyarrow") for path in (train, valid)], []
    for name in frames[0].columns.drop("label"):
        column = pd.concat([frame[name] for frame in frames])
        if name.startswith("I"):
            numbers = column.to_numpy(float, na_value=-9)
            column = np.where(numbers > 2, np.log(numbers.clip(1)) ** 2, numbers).astype(int)
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kept = np.bincount(codes[: len(frames[0])], minlength=len(values)) >= MIN_COUNT
        frames[0][name], frames[1][name] = np.split((kept.cumsum() * kept)[codes], [len(frames[0])])
        sizes.append(int(kept.sum()) + 1)
    network = deepctr("deepfm", sizes, device=device)
    return network, network, frames, np.float32


def by_fuxictr(train, valid, scratch, device):
    from fuxictr.features import FeatureMap

    from peers.fuxictr_deepfm import DeepFM
    from peers.fuxictr_prepare import prepare

    prepare(train, valid, None, scratch)
    folder = Path(scratch, "criteo")
    features = FeatureMap("criteo", folder)
    features.load(str(folder / "feature_map.json"), {})
    frames = [
        pd.read_parquet(folder / f"{split}.parquet")[["label", *features.features]] for split in ("train", "valid")
    ]
    network = DeepFM(features, DIM, list(HIDDEN), scratch, gpu=0 if device == "cuda" else -1)
    return network, lambda ids: network(dict(zip(features.features, ids.T, strict=True)))["y_pred"], frames, np.int32


def main(peer, train, valid, scratch, device):
    torch.manual_seed(0)
    network, scores_of, frames, kind = {"DeepCTR-Torch": by_deepctr, "FuxiCTR": by_fuxictr}[peer](
        train, valid, scratch, device
    )
    labels, valid_labels = (torch.from_numpy(frame.pop("label").to_numpy(np.float32)) for frame in frames)
    ids, valid_ids = (torch.from_numpy(np.ascontiguousarray(frame.to_numpy(kind))).to(device) for frame in frames)
    labels, optimizer = labels.to(device), torch.optim.Adam(network.to(device).parameters(), LEARNING_RATE, fused=True)
    stints = (rows for _ in range(MOST_EPOCHS) for rows in torch.randperm(len(ids)).chunk(VALIDATIONS_PER_EPOCH))
    for done, stint in enumerate(stints, 1):
        network.train()
        for rows in stint.tensor_split(max(1, round(len(stint) / BATCH_SIZE))):
            optimizer.zero_grad()
            logloss(scores_of(ids[rows]), labels[rows]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            auc = roc_auc_score(valid_labels, torch.cat(list(map(scores_of, valid_ids.split(BATCH_SIZE)))).cpu())
        print(f"epoch {done / VALIDATIONS_PER_EPOCH:.2f}: validation AUC {auc:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
