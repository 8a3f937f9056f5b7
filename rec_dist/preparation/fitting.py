"""What the fields learn from the training rows: vocabularies and quantiles."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.progress import Report
from rec_dist.core.schema import Field, Shard
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns
from rec_dist.data.vocabularies import save_vocabulary
from rec_dist.preparation.admission import Admission, Sieve, Sifted
from rec_dist.preparation.blocks import Cells
from rec_dist.preparation.cells import list_lengths
from rec_dist.preparation.counting import Counted, ValueCounter, added_up
from rec_dist.preparation.crews import Crew
from rec_dist.preparation.encoding import convert_fields, encode_without_vocabulary, tokens
from rec_dist.preparation.keys import Codes, Keys
from rec_dist.preparation.quantiles import encode_quantiles, fit_quantiles
from rec_dist.preparation.splits import Positions
from rec_dist.preparation.threads import map_in_threads

QUANTILE_SAMPLE_ROWS = 1 << 18
_QUANTILE_SAMPLE_CELLS = 1 << 26
_LEARNT = ("size", "first_size", "vocabulary_crc32", "edges")


def with_vocabulary(field: Field, values: pa.Array, folder: Location) -> Field:
    """Save it, and return the field as it then is."""
    size, crc32 = len(values) + 2, save_vocabulary(folder, field, values)
    extended = field.vocabulary_crc32 is not None and size != field.size
    first_size = field.first_size or (field.size if extended else None)
    return field.model_copy(update={"size": size, "vocabulary_crc32": crc32, "first_size": first_size})


class Fitted(NamedTuple):
    field: Field
    waiting: Shard | None = None
    turned_away: int = 0


def fit_fields(
    fields: Sequence[Field],
    crew: Crew,
    fitters: Sequence["FieldFitter"],
    admission: Admission,
    folder: Location,
    report: Report,
) -> tuple[list[Field], dict[str, Shard]]:
    """Settle the fields from what each rank's fitter has observed, and save their vocabularies and waiting values."""
    owners = [field for field in fields if field.transform == "quantile" or (field.has_vocabulary and not field.shares)]
    streams = [
        fitter.fit(owners[rank :: len(fitters)], fitters, admission, folder, crew.threads)
        for rank, fitter in enumerate(fitters)
    ]
    learnt, waiting = {}, dict[str, Shard]()
    for field, stored, turned_away in sorted(crew.merged(streams), key=lambda fitted: fitted.field.name):
        learnt[field.name] = {name: getattr(field, name) for name in _LEARNT}
        waiting |= {field.name: stored} if stored else {}
        admission.report_full(field.name, turned_away, report)
    return [field.model_copy(update=learnt.get(field.table)) for field in fields], waiting


class FieldFitter:
    """Gives one rank's rows a `provisional` form before the split is known, and their `final` one after fitting."""

    def __init__(self, fields: Sequence[Field], counts_held_out_rows: bool) -> None:
        self._fields, self._counts_held_out_rows = fields, counts_held_out_rows
        self._counters = {
            field.table: ValueCounter(None if field.kind == "category" else pa.float64())
            for field in fields
            if field.has_vocabulary
        }
        self._samples = {field.name: [np.zeros(0, np.float32)] for field in fields if field.transform == "quantile"}
        self._sample_rows = min(QUANTILE_SAMPLE_ROWS, _QUANTILE_SAMPLE_CELLS // max(1, len(self._samples)))
        self._final_ids: dict[str, Codes] = {}

    def provisional(self, features: Cells, cell_keys: Mapping[str, Keys]) -> Columns:
        def convert(field: Field, column: pa.Array) -> NDArray[Any]:
            if field.has_vocabulary:
                keys = cell_keys[field.name] if field.kind == "category" and not field.multi else None
                return self._counters[field.table].code(tokens(field, column), keys)
            if field.name in self._samples:
                return np.asarray(column, np.float32)
            return encode_without_vocabulary(field, column)

        return convert_fields(self._fields, features, convert)

    def observe(self, columns: Columns, training: NDArray[np.bool_], positions: Positions) -> None:
        """Take note of provisional rows. The first of the shuffled `positions` are a sample of any size."""
        counted = training | self._counts_held_out_rows
        rows, sampled = np.flatnonzero(counted), np.flatnonzero(training & (positions < self._sample_rows))
        for field in self._fields:
            column = columns[field.name]
            if field.name in self._samples:
                self._samples[field.name].append(column.view(np.float32).take(sampled))
            elif field.has_vocabulary and field.multi:
                self._counters[field.table].count(column.values.to_numpy()[counted.repeat(list_lengths(column))])
            elif field.has_vocabulary:
                self._counters[field.table].count(column.take(rows))

    def keyed(self, columns: Columns) -> Columns:
        """Provisional rows with keys in place of codes, which makes them the same on any rank."""

        def convert(field: Field, column: Any) -> Keys:
            if field.has_vocabulary:
                return self._counters[field.table].keys.take(np.asarray(column))
            return np.asarray(column).view(np.uint32).astype(np.uint64)

        return convert_fields(self._fields, columns, convert)

    def fit(
        self,
        fields: Sequence[Field],
        fitters: Sequence["FieldFitter"],
        admission: Admission,
        folder: Location,
        threads: int,
    ) -> Iterator[Fitted]:
        """These fields, for all ranks. Each adds up a part of the counts, so that none holds all the rare values."""

        def fit(field: Field) -> Fitted:
            if field.transform == "quantile":
                sample = np.concatenate([fitter.sample(field.name) for fitter in fitters])
                return Fitted(field if admission.earlier else fit_quantiles(field, sample))
            gate, ranks = admission.gate(field.name), len(fitters)
            parts = map_in_threads(
                lambda rank: fitters[rank].sifted(field.name, rank, fitters, gate.sieve.part(rank, ranks)),
                range(0 if gate.closed else ranks),
                threads,
            )
            values, keys, waiting, turned_away = gate.admit(list(parts))
            for fitter in fitters:
                fitter.adopt(field.name, keys)
            return Fitted(with_vocabulary(field, values, folder), waiting.save(folder, field), turned_away)

        yield from map_in_threads(fit, fields, threads)

    def sample(self, name: str) -> NDArray[np.float32]:
        return np.concatenate(self._samples.pop(name))

    def counted(self, table: str, part: int, parts: int) -> Counted:
        return self._counters[table].counted(part, parts)

    def sifted(self, table: str, part: int, fitters: Sequence["FieldFitter"], sieve: Sieve) -> Sifted:
        return sieve.sift(added_up([fitter.counted(table, part, len(fitters)) for fitter in fitters]))

    def adopt(self, table: str, vocabulary: Keys) -> None:
        self._final_ids[table] = self._counters.pop(table).final_ids(vocabulary)

    def final(self, fitted: Sequence[Field], columns: Columns) -> Columns:
        def convert(field: Field, column: Any) -> NDArray[Any]:
            if field.has_vocabulary:
                return self._final_ids[field.table].take(np.asarray(column))
            if field.transform == "quantile":
                return encode_quantiles(field, column.view(np.float32))
            return np.asarray(column)

        return convert_fields(fitted, columns, convert)
