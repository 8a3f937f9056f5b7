"""Dividing scored rows by a column, into slices that are named in its raw values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.schema import MISSING_ID, Field, Schema
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.data.vocabularies import load_vocabulary

MISSING, OTHERS = "(missing)", "(rare or unseen)"
_USUAL_COLUMNS, _USUAL_VALUES = 3, 12


@dataclass(frozen=True)
class Slicer:
    column: str
    field: Field | None  # whose ids are the slices; without one, the distinct values of a column of raw rows are

    @classmethod
    def of(cls, column: str, schema: Schema, raw: bool) -> Self:
        if schema.for_retrieval:
            raise UserError("--by slices rows that were scored for clicks, and a retrieval model has none")
        fields = {field.name: field for field in schema.fields}
        if not raw and column not in (schema.source.group, schema.source.session, schema.source.time):
            refuse_unknown([column], fields, "field to slice by")
        field = fields.get(column)
        if field and field.multi:
            raise UserError(f"--by {column}: it holds lists, and a row can be in only one slice")
        if (
            field
            and field.has_ids
            and not field.hashed
            and (not raw or field.kind == "bucket" or field.part is not None)
        ):
            return cls(column, field)
        if not raw:
            raise UserError(f"--by {column}: prepared rows do not keep its values; pass raw rows with --data")
        return cls(column, None)


def usual_columns(schema: Schema) -> list[str]:
    """The first few categories that have several values, but no more than a table can show."""
    plain = [field for field in schema.fields if field.kind == "category" and field.has_vocabulary and not field.multi]
    few = [field.name for field in plain if 2 <= field.size - 2 <= _USUAL_VALUES]
    return [] if schema.for_retrieval else few[:_USUAL_COLUMNS]


def id_names(folder: Location, field: Field, ids: Sequence[int]) -> dict[int, str]:
    """What each of a field's ids stands for. Ranges of numbers come in rising order, and all else as given."""
    if field.transform == "quantile":
        edges = [-math.inf, *field.edges, math.inf]
        names = {number: _range(*edges[number - 1 : number + 1]) for number in sorted(set(ids) - {MISSING_ID})}
    else:
        vocabulary = load_vocabulary(folder, field)
        known = [number for number in ids if MISSING_ID < number <= len(vocabulary)]
        names = dict(zip(known, vocabulary.take(np.array(known, int) - 1).to_pylist(), strict=True))
        if field.kind == "bucket":
            names = {number: _bucket(field, float(names[number])) for number in sorted(names, key=names.__getitem__)}
    missing = f"{MISSING} or 0" if field.missing == "as_zero" else MISSING
    named = {number: missing if number == MISSING_ID else names.get(number, OTHERS) for number in ids}
    return names | named if field.kind == "bucket" else named


def _bucket(field: Field, bucket: float) -> str:
    """The numbers whose transform rounds up to `bucket`."""
    if field.transform == "log":
        return _range(*(math.copysign(2 ** abs(edge) - 1, edge) for edge in (bucket - 1, bucket)))
    if field.transform != "squared_log" or bucket < 0:
        return _range(bucket - 1, bucket)
    large = f"[{max(2, math.exp(math.sqrt(bucket))):.7g}, {math.exp(math.sqrt(bucket + 1)):.7g})"
    return large if bucket > 2 else f"{_range(bucket - 1, bucket)} or {large.replace('[2,', '(2,')}"


def _range(low: float, high: float) -> str:
    return f"({low:.7g}, {high:.7g}]"
