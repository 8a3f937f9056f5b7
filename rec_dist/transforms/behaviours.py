"""Histories as the models take them: cut to their latest entries, with categories, and with sampled negatives."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import DRAW, Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.histories import load_categories
from rec_dist.data.shards import Columns
from rec_dist.preparation.keys import draw_below
from rec_dist.transforms.base import Transform

NEGATIVE = "__negative__"


class Behaviours(Transform):
    def __init__(self, folder: Location, schema: Schema, max_history: int, negatives: bool) -> None:
        self._folder, self._prepared, self._max_history = folder, schema, max_history
        self._category = schema.sequences.category if schema.sequences else None
        fields = list(schema.fields)
        if self._category:
            listed = {"name": "category_history", "multi": True, "history": True, "shares": self._category.name}
            fields += [self._category, self._category.model_copy(update=listed)]
        fields += [
            field.model_copy(update={"name": NEGATIVE + field.name, "shares": field.table})
            for field in fields
            if field.history and negatives
        ]
        self._negatives = negatives
        super().__init__(schema, fields)

    def __call__(self, columns: Columns) -> Columns:
        """Only training rows have the `DRAW` for negatives. For the others, those lists are empty."""
        columns = dict(columns)
        for number, field in enumerate(self._prepared.histories):
            kept, ids = latest(columns[field.name], self._max_history)
            lists = {"": (kept, ids)}
            if self._negatives:
                drawn = kept * (DRAW in columns)
                lists[NEGATIVE] = drawn, _other_ids(field, number, ids[: drawn.sum()], drawn, columns)
            for prefix, (counts, entries) in lists.items():
                columns[prefix + field.name] = as_lists(counts, entries)
                if self._category:
                    columns[prefix + "category_history"] = as_lists(counts, self._categories[entries])
        if self._category:
            columns[self._category.name] = self._categories[columns["item"]]
        return columns

    @cached_property
    def _categories(self) -> NDArray[np.int32]:
        return load_categories(self._folder, self._prepared)


def latest(histories: pa.Array, longest: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The lengths and the entries of the histories' ends."""
    lengths = np.diff(histories.offsets.to_numpy())
    kept = np.minimum(lengths, longest, dtype=np.int32)
    return kept, histories.flatten().to_numpy()[runs(lengths.cumsum() - kept, kept)]


def _other_ids(
    field: Field, number: int, ids: NDArray[np.int32], lengths: NDArray[np.int32], columns: Columns
) -> NDArray[np.int32]:
    """For each entry, a uniform draw from the field's known ids but its own."""
    if not len(ids):
        return ids
    known = max(2, field.size - 1 - field.has_vocabulary)
    positions = runs(np.full(len(lengths), number << 32), lengths).astype(np.uint64)
    drawn = 1 + draw_below(known - 1, columns[DRAW].repeat(lengths), positions)
    return np.minimum(drawn + (drawn >= ids), field.size - 1).astype(np.int32)
