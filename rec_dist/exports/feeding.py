"""Columns as the graph's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import Schema
from rec_dist.data.entries import Pooling, entries_of
from rec_dist.data.shards import Columns
from rec_dist.exports.manifest import Inputs

Feeds = dict[str, NDArray[Any]]

IDS, SCALES, RAW, LENGTHS = "ids", "scales", "raw", "lengths"


def list_input(field: str, part: str) -> str:
    return f"{field}:{part}"


class Feeder:
    """One row has no time for work on each field, so plain ids are stacked in one call."""

    def __init__(self, inputs: Inputs, seen: Schema, pooling: Pooling) -> None:
        """`seen` has the fields after the model's transform."""
        fields = {field.name: field for field in seen.fields}
        self._inputs, self._pooling = inputs, pooling
        self._scaled = [fields[name] for name in inputs.single if name in inputs.scaled]
        self._scaled_places = np.flatnonzero([name in inputs.scaled for name in inputs.single])
        self._lists = [(fields[name], name in inputs.scaled) for name in inputs.lists]

    def __call__(self, columns: Columns) -> Feeds:
        feeds, inputs = {}, self._inputs
        if inputs.single:
            scaled = {field.name: entries_of(field, columns) for field in self._scaled}
            ids = [scaled[name].ids if name in scaled else columns[name] for name in inputs.single]
            feeds[IDS] = _side_by_side(ids, np.int32)
            if scaled:
                feeds[SCALES] = np.ones(feeds[IDS].shape, np.float32)
                feeds[SCALES].T[self._scaled_places] = [entries.scales for entries in scaled.values()]
        if inputs.raw:
            feeds[RAW] = _side_by_side([columns[name] for name in inputs.raw], np.float32)
        for field, has_scales in self._lists:
            entries = entries_of(field, columns, self._pooling)
            feeds[list_input(field.name, IDS)] = entries.ids.astype(np.int32, copy=False)
            feeds[list_input(field.name, LENGTHS)] = entries.lengths
            if has_scales:
                feeds[list_input(field.name, SCALES)] = entries.scales
        return feeds


def _side_by_side(columns: Sequence[NDArray[Any]], kind: type) -> NDArray[Any]:
    return np.ascontiguousarray(np.concatenate(columns).reshape(len(columns), -1).T, kind)
