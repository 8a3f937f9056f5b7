"""DeepCTR-Torch's side of scoring_speed.py: the same DeepFM, with the same weights. Runs in the peers' environment.

Its examples encode with scikit-learn's LabelEncoder, which is slower and fails on unseen ids. Here one row is encoded
with dicts, and a frame with pandas' hash tables.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scoring_cases import NUMBERS, TOKENS, read_frame, time_cases

from peers.clicks import deepctr

BATCH = 4096


def main(folder, *cases):
    folder = Path(folder)
    values = json.loads((folder / "vocabularies.json").read_text())
    dicts = {name: {value: n for n, value in enumerate(known, 1)} for name, known in values.items()}
    indexes = {name: pd.Index(known) for name, known in values.items()}
    network = deepctr("deepfm", [len(values[name]) + 2 for name in (*NUMBERS, *TOKENS)])
    network.load_state_dict({name: torch.from_numpy(array) for name, array in np.load(folder / "weights.npz").items()})

    def id_of(name, value):
        if value is None:
            return 0
        if name[0] == "I":
            value = math.ceil(math.copysign(math.log2(1 + abs(value)), value))
        return dicts[name].get(value, len(dicts[name]) + 1)

    def ids_of(name, column):
        if name[0] == "I":
            column = np.ceil(np.copysign(np.log2(1 + np.abs(column)), column))
        ids = indexes[name].get_indexer(column) + 1
        return np.where(ids > 0, ids, np.where(pd.isna(column), 0, len(indexes[name]) + 1))

    def of_dict(row):
        return network.predict([np.array([id_of(name, row[name])]) for name in (*NUMBERS, *TOKENS)])

    def of_frame(frame):
        return network.predict([ids_of(name, frame[name].to_numpy()) for name in (*NUMBERS, *TOKENS)], BATCH)

    time_cases(folder, "peer", cases, of_dict, of_frame, lambda path: of_frame(read_frame(path)))


if __name__ == "__main__":
    main(*sys.argv[1:])
