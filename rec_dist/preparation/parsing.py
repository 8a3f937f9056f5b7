"""Raw files of any format to checked values, field by field, for preparing and scoring alike."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import GROUP, LABEL, WEIGHT, Field, Source
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns
from rec_dist.preparation import cells
from rec_dist.preparation.blocks import Block, Cells
from rec_dist.preparation.criteo import criteo_names
from rec_dist.preparation.dates import as_row_times, as_times, date_part
from rec_dist.preparation.delimited import names_from_header, read_delimited
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.json_lines import read_json_lines
from rec_dist.preparation.keys import keys_of
from rec_dist.preparation.parquet import read_parquet
from rec_dist.preparation.spans import WHOLE, Span
from rec_dist.preparation.sparse import read_sparse
from rec_dist.preparation.text import is_gzipped

_SPARSE_FORMATS = ("libffm", "libsvm")
_DECIMAL_MARKS = {"point": ".", "comma": ","}

Convert = Callable[..., Any]
"""Takes a column's name, a function of its cells and that function's other arguments."""


def read_blocks(
    files: RawFiles, source: Source, wanted: Collection[str] | None, labelled: bool = True
) -> Iterator[Block]:
    """All rows in order, in blocks that can be read side by side. `wanted` is None for all columns."""
    unmet: dict[str, UserError] | None = None
    for block in files.blocks(lambda path: _read_file(path, source, wanted, labelled)):
        unmet = still_lacking(block, (wanted or ()) if unmet is None else unmet)
        yield block
    if unmet:
        raise next(iter(unmet.values()))


def still_lacking(block: Block, columns: Collection[str]) -> dict[str, UserError]:
    """JSON may leave a key out of a row, but not out of all. Each comes with what to say if no other block has it."""
    return {column: block.lacking(column) for column in columns if not block.has(column)}


def named_marks(source: Source) -> str | None:
    return _DECIMAL_MARKS.get(source.decimal or "")


def decimal_marks(source: Source, block: Block) -> str:
    return named_marks(source) or block.decimal_marks


def group_keys(tokens: pa.Array) -> NDArray[np.int64]:
    """Never negative, and 0 where the value is missing."""
    return (keys_of(tokens) >> np.uint64(1)).view(np.int64)


def _read_file(
    path: Location, source: Source, wanted: Collection[str] | None, labelled: bool, span: Span = WHOLE
) -> Iterator[Block]:
    if span != WHOLE and is_gzipped(path):  # it can only be unpacked from its start
        return _starting_in(span, _read_file(path, source, wanted, labelled))
    if source.format in _SPARSE_FORMATS:
        return read_sparse(path, source.format == "libffm", len(wanted or ()), span)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".parq", ".pq"):
        return read_parquet(path, wanted, span)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, len(wanted or ()), span)
    if source.format == "criteo":
        return read_delimited(path, partial(criteo_names, labelled=labelled), span=span)
    # Among rows to score, an empty one is a row with all values missing, and must get its score.
    return read_delimited(path, names_from_header, skip_empty_rows=labelled, span=span)


def _starting_in(span: Span, blocks: Iterator[Block]) -> Iterator[Block]:
    position = 0
    for block in blocks:
        if position >= span.stop:
            return
        if position >= span.start:
            yield block
        position += block.stored_bytes


@dataclass(frozen=True)
class Rows:
    features: Cells  # by field: tokens, numbers, or lists of either
    targets: Columns  # labels, weights and groups, if labels are wanted
    times: cells.Floats | None
    ids: Cells  # the tokens of the `id_columns`

    def __len__(self) -> int:
        return len(next(iter(self.features.values())))


class Parser:
    def __init__(
        self,
        source: Source,
        fields: Sequence[Field],
        labelled: bool,
        timed: bool = False,
        id_columns: Sequence[str] = (),
    ) -> None:
        self._source, self._fields, self._labelled, self._id_columns = source, fields, labelled, id_columns
        self._time = source.time if timed else None
        others = [*([source.label, source.weight, source.group] if labelled else []), self._time, *id_columns]
        columns = [field.raw_column for field in fields] + [field.values_column for field in fields if field.valued]
        self.wanted = list(dict.fromkeys([*filter(None, others), *columns]))
        self._numeric = [field.raw_column for field in fields if field.kind != "category"]
        self._widths = {field.raw_column: field.part + 1 for field in fields if isinstance(field.part, int)}
        self.negative_labels: dict[Location, int] = {}

    def blocks(self, files: RawFiles, kept: Sequence[str] = ()) -> Iterator[Block]:
        return read_blocks(files, self._source, [*self.wanted, *kept], self._labelled)

    def blocks_in(self, path: Location, span: Span, kept: Sequence[str] = ()) -> Iterator[Block]:
        """The caller must check that the files have rows, and that some row has each column."""
        return _read_file(path, self._source, [*self.wanted, *kept], self._labelled, span)

    def parse(self, block: Block) -> Rows:
        marks = decimal_marks(self._source, block)
        raw = block.read(self.wanted, self._numeric if marks == "." else ())
        convert = cache(partial(block.convert, raw))  # several fields may be parts of one column
        targets, features = {}, {}
        if self._labelled:
            targets[LABEL] = convert(self._source.label, self._labels, block.path)
            if self._source.weight:
                targets[WEIGHT] = convert(self._source.weight, cells.as_weights, marks)
            if self._source.group:
                targets[GROUP] = group_keys(convert(self._source.group, cells.as_tokens))
        for field in self._fields:
            features[field.name] = self._feature(field, convert, marks)
            if field.valued:
                features[field.values_column] = block.convert(
                    raw, field.values_column, cells.as_values, features[field.name]
                )
        if histories := [field for field in self._fields if field.history]:
            longest = np.max([cells.list_lengths(features[field.name]) for field in histories], axis=0)
            for field in histories:
                lists = {field.raw_column: features[field.name]}
                features[field.name] = block.convert(lists, field.raw_column, cells.as_lists_of_lengths, longest)
        times = convert(self._time, as_row_times, self._source, marks) if self._time else None
        return Rows(features, targets, times, {name: convert(name, cells.as_tokens) for name in self._id_columns})

    def _feature(self, field: Field, convert: Convert, marks: str) -> pa.Array:
        column = field.raw_column
        if isinstance(field.part, str):
            return date_part(convert(column, as_times, self._source.date_format), field.part)
        if field.part is not None:
            return pa.array(convert(column, cells.as_number_arrays, self._widths[column])[:, field.part])
        if field.multi:
            return convert(column, cells.as_history if field.history else cells.as_token_lists, field.separator)
        if field.kind == "category":
            return convert(column, cells.as_tokens)
        return pa.array(convert(column, cells.as_numbers, marks))

    def _labels(self, column: pa.Array, path: Location) -> NDArray[np.int32]:
        if self._source.format in _SPARSE_FORMATS:
            return (cells.as_present_numbers(column) > 0).astype(np.int32)
        labels = cells.as_labels(column)
        if len(negatives := labels[labels < 1]):
            usual = self.negative_labels.setdefault(path, int(negatives[0]))
            cells.refuse((labels < 1) & (labels != usual), column, "found {}, but labels are 0/1 or -1/1, not both")
        return np.maximum(labels, 0)
