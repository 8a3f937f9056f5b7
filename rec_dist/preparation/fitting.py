"""What the fields learn from the training rows: vocabularies and quantiles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.schema import Field
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns
from rec_dist.data.vocabularies import save_vocabulary
from rec_dist.preparation.blocks import Cells
from rec_dist.preparation.cells import list_lengths
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.encoding import convert_fields, encode_without_vocabulary, tokens
from rec_dist.preparation.keys import Codes, Keys
from rec_dist.preparation.quantiles import encode_quantiles, fit_quantiles
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.splits import Positions
from rec_dist.preparation.threads import map_in_threads

QUANTILE_SAMPLE_ROWS = 1 << 18
_QUANTILE_SAMPLE_CELLS = 1 << 26


def with_vocabulary(field: Field, counter: ValueCounter, min_count: int, folder: Location) -> tuple[Field, Codes]:
    """Choose and save it. Return the field as it then is, and the final id of each code."""
    vocabulary, ids = counter.choose(min_count)
    crc32 = save_vocabulary(folder, field, vocabulary.values)
    return field.model_copy(update={"size": vocabulary.size, "vocabulary_crc32": crc32}), ids


class FieldFitter:
    """Gives rows a `provisional` form before the split is known, and their `final` one once it has seen them all."""

    def __init__(self, fields: Sequence[Field], settings: PrepareSettings) -> None:
        self.fields, self._settings = list(fields), settings
        self._counters = {field.table: ValueCounter() for field in fields if field.has_vocabulary}
        self._samples: dict[str, list[NDArray[np.float32]]] = {f.name: [] for f in fields if f.transform == "quantile"}
        self._sample_rows = min(QUANTILE_SAMPLE_ROWS, _QUANTILE_SAMPLE_CELLS // max(1, len(self._samples)))
        self._training_rows: list[int] = []
        self._final_ids: dict[str, Codes] = {}

    def provisional(self, features: Cells, cell_keys: Mapping[str, Keys]) -> Columns:
        def convert(field: Field, column: pa.Array) -> NDArray[Any]:
            if field.has_vocabulary:
                keys = cell_keys[field.name] if field.kind == "category" and not field.multi else None
                return self._counters[field.table].code(tokens(field, column), keys)
            if field.name in self._samples:
                return np.asarray(column, np.float32)
            return encode_without_vocabulary(field, column)

        return convert_fields(self.fields, features, convert)

    def observe(self, columns: Columns, training: NDArray[np.bool_], positions: Positions) -> None:
        """Take note of provisional rows. The first of the shuffled `positions` are a sample of any size."""
        self._training_rows.append(int(training.sum()))
        counted = training | self._settings.counts_held_out_rows
        rows, sampled = np.flatnonzero(counted), np.flatnonzero(training & (positions < self._sample_rows))
        for field in self.fields:
            column = columns[field.name]
            if field.name in self._samples:
                self._samples[field.name].append(column.view(np.float32).take(sampled))
            elif field.has_vocabulary and field.multi:
                self._counters[field.table].count(column.values.to_numpy()[counted.repeat(list_lengths(column))])
            elif field.has_vocabulary:
                self._counters[field.table].count(column.take(rows))

    def finish(self, folder: Location) -> int:
        """Settle the fields and save their vocabularies. Return the `min_count` that applied."""
        digits = len(str(sum(self._training_rows)))
        min_count = self._settings.min_count or min(max(2, 2 * digits - 4), 10)

        def choose(field: Field) -> tuple[str, dict[str, Any]]:
            field, self._final_ids[field.name] = with_vocabulary(
                field, self._counters.pop(field.name), min_count, folder
            )
            return field.name, field.model_dump(include={"size", "vocabulary_crc32"})

        chosen = dict(map_in_threads(choose, [field for field in self.fields if field.name in self._counters]))
        self.fields = [
            fit_quantiles(field, np.concatenate(self._samples.pop(field.name)))
            if field.name in self._samples
            else field.model_copy(update=chosen.get(field.table))
            for field in self.fields
        ]
        return min_count

    def final(self, columns: Columns) -> Columns:
        def convert(field: Field, column: Any) -> NDArray[Any]:
            if field.has_vocabulary:
                return self._final_ids[field.table].take(np.asarray(column))
            if field.transform == "quantile":
                return encode_quantiles(field, column.view(np.float32))
            return np.asarray(column)

        return convert_fields(self.fields, columns, convert)
