"""Time an exported DeepFM against DeepCTR-Torch's `predict`: python benchmarks/scoring_speed.py FOLDER [CASE...]

Both start from raw Criteo-format values and have the same weights, so their scores must agree. The cases are one row
(dict, one-row-frame) and a million (frame, file).
"""

import json
import sys
from pathlib import Path

import numpy as np
from commands import HERE, PEERS_PYTHON, last_json, run
from scoring_cases import time_cases

import rec_dist

ROWS, MOST_IDS = 1_000_000, 10_000_000
CASES = ("dict", "one-row-frame", "frame", "file")


def make_models(folder):
    """The rows to score are those that it trains on, and many of their ids are too rare for the vocabularies."""
    from rec_dist.data.vocabularies import load_vocabulary
    from rec_dist.engine.runs import Run
    from rec_dist.serving.run_scorer import RunScorer

    run(sys.executable, HERE / "criteo_rows.py", folder / "rows.txt", ROWS, MOST_IDS)
    schema = rec_dist.prepare("criteo", folder / "rows.txt", folder / "data", ratios="98,1,1", overwrite=True)
    rec_dist.train(folder / "data", "deepfm", folder / "run", max_steps=20, workers=1, overwrite=True)
    network = RunScorer(Run.open(folder / "run")).network
    mlp = network.task.model.mlp
    weights = {"out.bias": network.task.bias + mlp.output.bias, "dnn_linear.weight": mlp.output.weight}
    weights |= {f"dnn.linears.{name}": tensor for name, tensor in mlp.hidden.named_parameters()}
    for n, shard in enumerate(network.embeddings.shards()):
        weights[f"embedding_dict.F{n}.weight"] = shard.values[:, :-1]
        weights[f"linear_model.embedding_dict.F{n}.weight"] = shard.values[:, -1:]
    np.savez(folder / "weights.npz", **{name: tensor.detach().cpu().numpy() for name, tensor in weights.items()})
    values = {field.name: load_vocabulary(folder / "run", field).to_pylist() for field in schema.fields}
    (folder / "vocabularies.json").write_text(json.dumps(values))
    rec_dist.export(folder / "run", folder / "export")


def time_ours(folder, *cases):
    predict = rec_dist.load(Path(folder, "export")).predict
    time_cases(Path(folder), "ours", cases, predict, predict, predict)


def main(folder, *cases):
    folder, cases = Path(folder), cases or CASES
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "export").exists():
        make_models(folder)
    ours = last_json(sys.executable, __file__, "--ours", folder, *cases)
    peer = last_json(PEERS_PYTHON, "-m", "peers.scoring", folder, *cases)
    print(f"{'case':<15}{'rec-dist':>13}{'DeepCTR-Torch':>16}{'ratio':>8}{'scores differ by':>19}")
    for case in cases:
        gap = np.abs(np.load(folder / f"ours-{case}.npy") - np.load(folder / f"peer-{case}.npy")).max()
        times = f"{ours[case] * 1e3:>10,.2f} ms{peer[case] * 1e3:>13,.2f} ms"
        print(f"{case:<15}{times}{peer[case] / ours[case]:>7.1f}x{gap:>19.1e}")
        if not gap < 1e-5:
            sys.exit("the two sides do not score alike")


if __name__ == "__main__":
    time_ours(*sys.argv[2:]) if sys.argv[1] == "--ours" else main(*sys.argv[1:])
