"""Test figures of the sequence models under default settings, over three seeds.

Usage: python benchmarks/sequence_quality.py FOLDER [MODEL...], where FOLDER holds `grocery` and `beauty`.
"""

import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import rec_dist


def figures(folder, model, seed):
    with TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        if model.startswith("comirec"):
            rec_dist.prepare("sequences", folder / "beauty/Beauty.txt.gz", data, protocol="comirec", seed=seed)
        else:
            *files, items = (
                folder / "grocery" / n for n in ("train.csv.gz", "dev.csv", "test.csv", "item_meta.csv.gz")
            )
            rec_dist.prepare("interactions", files, data, items=items, protocol="din", seed=seed)
        rec_dist.train(data, model, run, seed=seed)
        values = rec_dist.evaluate(run).as_dict()
    if "gauc" in values:
        return {name: values[name] for name in ("gauc", "auc")}
    return {name: values[name] for name in ("recall@50", "ndcg@50")} | {"popularity": values["popularity"]["recall@50"]}


if __name__ == "__main__":
    for model in sys.argv[2:] or ["din", "dien", "comirec-sa", "comirec-dr"]:
        runs = [figures(Path(sys.argv[1]), model, seed) for seed in range(3)]
        for name in runs[0]:
            by_seed = [run[name] for run in runs]
            print(f"| {model} | {name} | {', '.join(f'{x:.4f}' for x in by_seed)} | {mean(by_seed):.4f} |", flush=True)
