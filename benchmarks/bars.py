"""Check `--protocol bars` and the BARS recipe against FuxiCTR, on a raw Criteo file. Exits 1 if they differ.

Usage: python benchmarks/bars.py FILE
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from commands import last_json, peer_script, run

import rec_dist
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import SPLITS, WEIGHT
from rec_dist.core.settings import read_config
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.settings import Recipe
from rec_dist.preparation.criteo import COLUMNS
from rec_dist.preparation.splits import split_by_folds

STEPS = 8


def differing_values(raw, data, schema, scratch):
    lines = np.array(pa.input_stream(raw).read().decode().replace("\t", ",").splitlines())
    folds = split_by_folds(np.array([int(line[0]) for line in lines], np.uint8), 2018)
    paths = [scratch / f"{split}.csv" for split in SPLITS]
    for number, path in enumerate(paths):
        path.write_text("\n".join([",".join(COLUMNS), *lines[folds == number]]) + "\n")
    run(*peer_script("fuxictr_prepare"), *paths, scratch)
    theirs = json.loads((scratch / "criteo" / "feature_vocab.json").read_text())
    total, differing = 0, {}
    for field in schema.fields:
        ours = {str(value) for value in load_vocabulary(data, field).to_pylist()}
        total += len(ours)
        if values := ours ^ (theirs[field.name].keys() - {"__PAD__", "__OOV__"}):
            differing[field.name] = values
    print(f"vocabularies: {total:,} values in {len(schema.fields)} fields; differing: {differing or 'none'}")
    return differing


def losses_agree(data, schema, scratch):
    """Dropout is off, as the two would draw other masks.

    Adam magnifies rounding here, so the yardstick is FuxiCTR itself, from weights nudged by one rounding error.
    """
    settings = read_config("bars/deepfm") | {"dropout": 0, "device": "cpu"}
    learner = Learner(Job.resolve(data, schema, Recipe.parse("deepfm", settings), 1), Ranks())
    learner.network.embeddings.initialise(0)
    given = {f"table/{shard.table}": shard.values for shard in learner.network.embeddings.shards()}
    given |= learner.network.task.state_dict()
    for step, columns in enumerate(learner.reader.batches(0, STEPS)):
        given |= {f"{step}/{name}": column[columns[WEIGHT] > 0] for name, column in columns.items()}

    def fuxictr_losses(rounding):
        arrays, rng = {name: np.asarray(value) for name, value in given.items()}, np.random.default_rng(0)
        for name in (name for name in arrays if name.startswith("model.")):
            arrays[name] = arrays[name] * np.float32(1 + rng.normal(0, rounding, arrays[name].shape))
        np.savez(scratch / "given.npz", **arrays)
        return np.array(last_json(*peer_script("fuxictr_deepfm"), scratch / "given.npz"))

    theirs, nudged = fuxictr_losses(0), fuxictr_losses(1e-7)
    ours = np.array([loss.item() for loss in learner.steps(0, STEPS)])
    gaps, own_gaps = np.abs(ours - theirs), np.abs(nudged - theirs)
    print("| step | rec-dist | FuxiCTR | gap | its gap to itself, nudged |\n" + "|---" * 5 + "|")
    for step in range(STEPS):
        print(f"| {step + 1} | {ours[step]:.6f} | {theirs[step]:.6f} | {gaps[step]:.0e} | {own_gaps[step]:.0e} |")
    return (gaps <= 1e-5 + 10 * np.maximum.accumulate(own_gaps)).all()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        scratch, data = Path(folder), Path(folder, "data")
        schema = rec_dist.prepare("criteo", sys.argv[1], data, protocol="bars")
        differing = differing_values(sys.argv[1], data, schema, scratch)
        sys.exit(int(not losses_agree(data, schema, scratch) or bool(differing)))
