"""GBDT+LR's features: the leaf that a row reaches in each of LightGBM's trees."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.records import Record, RecordFile
from rec_dist.core.schema import LABEL, WEIGHT, Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.entries import entries_of
from rec_dist.data.reader import Reader
from rec_dist.data.shards import Columns
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.transforms.base import Transform

_CATEGORIES = 255  # the most frequent ids of a field, which the trees tell apart
_LIST_COLUMNS = 4096  # over all multi-valued fields, whose most frequent ids get a column each
_READ_ROWS = 4096
_BOOSTING = {"objective": "binary", "deterministic": True, "force_col_wise": True, "verbose": -1}
# Splits on categories overfit easily, and the linear model then trusts them.
_BOOSTING |= {"feature_fraction": 0.5, "min_data_in_leaf": 50, "max_cat_threshold": 8}


class Leaves(Record):
    trees: int
    leaves: int  # in each, at most
    keep_fields: bool


class Boosting(Protocol):
    trees: int
    leaves: int
    tree_learning_rate: float
    tree_rows: int


class Forest(RecordFile):
    file_name = "trees.json"
    folder_kind = "a run of gbdt-lr"

    codes: dict[str, dict[int, float]]  # by field and id, what the trees see: a number, a category or a column
    sizes: dict[str, int]  # of those fields then: an id that was appended later still counts as unseen
    model: str  # in LightGBM's text format
    model_crc32: int

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if zlib.crc32(self.model.encode()) != self.model_crc32:
            raise ValueError("the trees fail their checksum")
        return self


class TreeLeaves(Transform):
    def __init__(self, schema: Schema, settings: Leaves, forest: Forest | None, threads: Callable[[], int]) -> None:
        self._sources, self._forest, self._threads = schema.fields, forest, threads
        self._trees = [
            Field(name=f"__tree{n}__", kind="category", size=settings.leaves, hashed=True)
            for n in range(settings.trees)
        ]
        super().__init__(schema, [*schema.fields, *self._trees] if settings.keep_fields else self._trees)

    def __call__(self, columns: Columns) -> Columns:
        booster, features = self._loaded
        found = booster.predict(features([columns]), pred_leaf=True, num_threads=self._threads())
        found = found.reshape(len(found), -1).T
        leaves = np.zeros((len(self._trees), found.shape[1]), np.int32)
        leaves[: len(found)] = found  # boosting ends early if no split is left
        return columns | {tree.name: column for tree, column in zip(self._trees, leaves, strict=True)}

    @cached_property
    def _loaded(self) -> tuple[Any, "_Features"]:
        import lightgbm  # takes a second, and only this model needs it

        assert self._forest
        return lightgbm.Booster(model_str=self._forest.model), _Features(
            self._sources, self._forest.codes, self._forest.sizes
        )


def fit_forest(data: Location, schema: Schema, settings: Boosting, seed: int, report: Report) -> Forest:
    """Fit on the first `tree_rows` of a shuffled epoch of the training rows."""
    import lightgbm

    size = min(_READ_ROWS, settings.tree_rows)
    reader = Reader(data, schema, "train", size, 0, 1, seed)
    steps = reader.steps_per_epoch if reader.rows <= settings.tree_rows else settings.tree_rows // size
    sample = list(reader.batches(0, steps))
    labels, weights = (np.concatenate([columns[name] for columns in sample]) for name in (LABEL, WEIGHT))
    real = np.flatnonzero(weights)
    lists = sum(field.multi for field in schema.fields)
    codes = {field.name: _codes(field, sample, data, lists) for field in schema.fields if field.has_ids}
    sizes = {field.name: field.size for field in schema.fields if field.has_ids}
    features = _Features(schema.fields, codes, sizes)
    booster = lightgbm.train(
        _BOOSTING | {"num_leaves": settings.leaves, "learning_rate": settings.tree_learning_rate, "seed": seed % 2**31},
        lightgbm.Dataset(
            features(sample)[real],
            labels[real],
            weight=weights[real] / weights[real].mean(),
            categorical_feature=features.categorical,
        ),
        settings.trees,
        callbacks=[lambda state: report(Progress("fitting trees", state.iteration + 1, settings.trees))],
    )
    if not booster.feature_importance().any():
        report(Message("warning: the rows are too few for any tree to split, so the leaves tell nothing"))
    model = booster.model_to_string()
    return Forest(codes=codes, sizes=sizes, model=model, model_crc32=zlib.crc32(model.encode()))


def _codes(field: Field, sample: list[Columns], data: Location, lists: int) -> dict[int, float]:
    if field.transform == "quantile":
        return {n: n for n in range(1, field.size)}
    if field.kind == "bucket":  # ids follow frequency, and trees want the numbers' order
        return dict(enumerate(load_vocabulary(data, field).to_pylist(), 1))
    parts = [(entries_of(field, columns), columns[WEIGHT]) for columns in sample]
    ids, counts = np.unique(np.concatenate([part.ids[w[part.rows] > 0] for part, w in parts]), return_counts=True)
    frequent = ids[np.argsort(-counts, kind="stable")[: -(-_LIST_COLUMNS // lists) if field.multi else _CATEGORIES]]
    return {int(n): code for code, n in enumerate(frequent)}


class _Features:
    """Batches as one matrix for LightGBM: a column for each single-valued field, then those of the lists."""

    def __init__(self, fields: Sequence[Field], codes: dict[str, dict[int, float]], sizes: dict[str, int]) -> None:
        self._singles = [field for field in fields if not field.multi]
        self._lists = {field: len(codes[field.name]) for field in fields if field.multi}
        self.categorical = [n for n, field in enumerate(self._singles) if field.kind == "category"]
        self._codes = {}
        for name, by_id in codes.items():  # the last entry is for all later ids
            self._codes[name] = np.full(min(max(by_id, default=0) + 2, sizes[name]), np.nan, np.float32)
            self._codes[name][list(by_id)] = list(by_id.values())

    def __call__(self, batches: Sequence[Columns]) -> Any:
        from scipy import sparse

        if not self._lists:
            return np.concatenate([self._dense(columns) for columns in batches])
        blocks = [[self._dense(columns), *(self._sparse(f, columns) for f in self._lists)] for columns in batches]
        return sparse.csr_matrix(sparse.block_array(blocks))

    def _dense(self, columns: Columns) -> NDArray[np.float32]:
        rows = len(columns[next(iter([*self._singles, *self._lists])).name])
        parts = [self._coded(f, columns[f.name]) if f.has_ids else columns[f.name] for f in self._singles]
        return np.array(parts, np.float32).reshape(-1, rows).T

    def _sparse(self, field: Field, columns: Columns) -> Any:
        from scipy import sparse

        entries = entries_of(field, columns)
        places = self._coded(field, entries.ids)
        known = ~np.isnan(places)
        cells = entries.rows[known], places[known].astype(np.int32)
        return sparse.coo_array((entries.scales[known], cells), (len(entries.lengths), max(1, self._lists[field])))

    def _coded(self, field: Field, ids: NDArray[np.int32]) -> NDArray[np.float32]:
        return self._codes[field.name].take(ids, mode="clip")
