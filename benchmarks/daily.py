"""Seven generated days, each prepared, warm-started and exported, against retraining on all seven."""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import rec_dist
from rec_dist.preparation.synthetic_days import write_synthetic_days

DAYS, BOUND = 7, 0.005
SPLITS = {"random": {"ignore": "time"}, "time": {"time": "time"}, "all": {"ignore": "time", "ratios": "1,0,0"}}


def auc_of(export: Path, day: Path) -> float:
    return float(roc_auc_score(pq.read_table(day)["label"], rec_dist.load(export).predict(day)))


def day_by_day(days: list[Path], model: str, folder: Path, **first: str) -> Path:
    data = run = None
    for day in days:
        like, init = data, run
        data, run, export = (folder / day.stem / name for name in ("data", "run", "export"))
        rec_dist.prepare("table", day, data, **({"like": like, "extend": True} if like else first))
        rec_dist.train(data, model, run, init=init)
        rec_dist.export(run, export)
    return export


def all_at_once(days: list[Path], model: str, folder: Path, **settings: str) -> Path:
    rec_dist.prepare("table", days, folder / "data", **settings)
    rec_dist.train(folder / "data", model, folder / "run")
    rec_dist.export(folder / "run", folder / "export")
    return folder / "export"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of each day")
    parser.add_argument("--model", default="deepfm")
    parser.add_argument("--split", choices=SPLITS, default="random")
    parser.add_argument("--seed", type=int, default=0, help="of the rows")
    options = parser.parse_args()
    result = vars(options).copy()
    with TemporaryDirectory() as scratch:
        *days, eighth = write_synthetic_days(Path(scratch), DAYS + 1, options.rows, options.seed)
        for way in (day_by_day, all_at_once):
            start = time.process_time()
            export = way(days, options.model, Path(scratch) / way.__name__, **SPLITS[options.split])
            result[way.__name__] = {
                "auc": round(auc_of(export, eighth), 5),
                "cpu_s": round(time.process_time() - start),
            }
    shortfall = result["all_at_once"]["auc"] - result["day_by_day"]["auc"]
    print(json.dumps(result | {"shortfall": round(shortfall, 5), "within_bound": shortfall <= BOUND}))


if __name__ == "__main__":
    main()
