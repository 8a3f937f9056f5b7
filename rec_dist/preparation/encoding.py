"""The one transformation from raw values to ids and numbers, for preparing and scoring alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import MISSING_ID, Field
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.preparation.keys import ABSENT, MISSING_KEY, Codes, KeyIndex, KeyIndexes, Keys, keys_of
from rec_dist.preparation.quantiles import encode_quantiles


class Vocabulary:
    """Missing is id 0, `values` count from 1, and the last id stands for all other values."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        self.index = KeyIndex()
        self.index.add(keys_of(values))
        self.size = len(values) + 2

    def ids(self, keys: Keys) -> Codes:
        codes = self.index.find(keys)
        return np.where(codes == ABSENT, np.int32(self.size - 1), codes)

    def known_ids(self, tokens: pa.Array) -> Codes:
        """With 0 for the unseen."""
        return self.ids(keys_of(tokens)) % np.int32(self.size - 1)


class Encoder:
    """Encodes parsed rows with the vocabularies in a DATA or RUN folder."""

    def __init__(self, folder: Location, fields: Sequence[Field]) -> None:
        self._fields = fields
        tables = {field.table: field for field in fields if field.has_vocabulary}
        self.vocabularies = {table: Vocabulary(load_vocabulary(folder, field)) for table, field in tables.items()}

    def __call__(self, features: Mapping[str, Any]) -> Columns:
        return convert_fields(self._fields, features, self.encode)

    def encode(self, field: Field, column: pa.Array) -> NDArray[Any]:
        if field.has_vocabulary:
            return self.vocabularies[field.table].ids(keys_of(tokens(field, column)))
        return encode_without_vocabulary(field, column)

    def in_groups(self, fields: Iterable[Field]) -> list[tuple[list[Field], Callable[[pa.Array], NDArray[Any]]]]:
        """The fields that are encoded alike, and what encodes their columns when those are laid end to end."""
        groups: dict[tuple[Any, ...], list[Field]] = {}
        for field in fields:
            rules = field.kind, field.hashed and field.size, field.transform, field.missing, field.edges
            groups.setdefault(rules, []).append(field)
        return [(alike, self._of_group(alike)) for alike in groups.values()]

    def _of_group(self, fields: Sequence[Field]) -> Callable[[pa.Array], NDArray[Any]]:
        if not fields[0].has_vocabulary:
            return partial(encode_without_vocabulary, fields[0])
        places = {table: number for number, table in enumerate(self.vocabularies)}
        find = partial(self._indexes.find, np.array([places[field.table] for field in fields]))
        return lambda column: find(keys_of(tokens(fields[0], column)))

    @cached_property
    def _indexes(self) -> KeyIndexes:
        return KeyIndexes([vocabulary.index for vocabulary in self.vocabularies.values()])


def convert_fields(
    fields: Iterable[Field], columns: Mapping[str, Any], convert: Callable[[Field, Any], NDArray[Any]]
) -> Columns:
    """Convert each field's column or, if it has lists, their entries. A valued field's numbers stay as they are."""
    converted: Columns = {}
    for field in fields:
        column = columns[field.name]
        if field.multi:
            converted[field.name] = pa.ListArray.from_arrays(column.offsets, convert(field, column.values))
        else:
            converted[field.name] = convert(field, column)
        if field.valued:
            converted[field.values_column] = columns[field.values_column]
    return converted


def tokens(field: Field, column: pa.Array) -> pa.Array:
    """What a field with ids tells apart: its text, or its numbers' buckets."""
    if field.kind == "category":
        return column
    numbers = _transformed(field, column)
    if field.missing == "as_zero":  # the two share the id for missing, and no entry of the vocabulary, as in FuxiCTR
        numbers = np.where(numbers == 0, np.nan, numbers)
    return pa.array(np.ceil(numbers) + 0.0)  # the addition turns -0.0, which has other bits, into 0.0


def encode_without_vocabulary(field: Field, column: pa.Array) -> NDArray[Any]:
    if field.transform == "quantile":
        return encode_quantiles(field, np.asarray(column))
    if not field.hashed:
        return _transformed(field, column).astype(np.float32)
    keys = keys_of(tokens(field, column))
    return np.where(keys == MISSING_KEY, MISSING_ID, 1 + keys % np.uint64(field.size - 1)).astype(np.int32)


def _transformed(field: Field, column: pa.Array) -> NDArray[np.float64]:
    """The column's numbers after the field's transform, with NaN where a missing one keeps its own id."""
    numbers: NDArray[np.float64] = column.to_numpy()
    if field.missing != "own_id":
        numbers = np.where(np.isnan(numbers), 0.0, numbers)
    if field.transform == "log":
        return np.asarray(np.copysign(np.log2(1 + np.abs(numbers)), numbers))
    if field.transform == "squared_log":
        return np.where(numbers > 2, np.floor(np.log(np.maximum(numbers, 2)) ** 2), numbers)
    return numbers
