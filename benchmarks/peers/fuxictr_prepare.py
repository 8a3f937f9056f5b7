"""FuxiCTR's preparation of ready-split Criteo CSV files, as in its BARS recipe."""

import sys

import polars as pl
from fuxictr.preprocess import FeatureProcessor, build_dataset


class CriteoProcessor(FeatureProcessor):
    def bucket(self, name: str) -> pl.Expr:
        """Its own Criteo bucketing calls Python for each cell, and fails on Polars 1.0; this one is vectorised."""
        number = pl.col(name)
        return pl.when(number > 2).then(number.log() ** 2).otherwise(number).cast(pl.Int32)


def prepare(train: str, valid: str, test: str | None, out: str) -> None:
    common = {"active": True, "type": "categorical"}
    numbers = {"name": [f"I{i}" for i in range(1, 14)], "dtype": "float", "fill_na": 0, "preprocess": "bucket"}
    tokens = {"name": [f"C{i}" for i in range(1, 27)], "dtype": "str", "fill_na": ""}
    processor = CriteoProcessor(
        feature_cols=[common | numbers, common | tokens],
        label_col={"name": "label", "dtype": "float"},
        dataset_id="criteo",
        data_root=out,
    )
    build_dataset(processor, train, valid, test, data_format="csv", min_categr_count=10)


if __name__ == "__main__":
    prepare(*sys.argv[1:])
