"""Raw rows to score, parsed and encoded. For a few rows the cost is in calls, so like columns share each call."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns, joined
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.cells import BadCellError, as_numbers, as_tokens
from rec_dist.preparation.encoding import Encoder, convert_fields
from rec_dist.preparation.frames import Frame, Record
from rec_dist.preparation.parsing import Parser, named_marks
from rec_dist.preparation.python_values import numbers_of, text_of

ROWS = "the rows"


class _Alike(NamedTuple):
    names: list[str]
    start: int  # among the fields that are parsed together
    encode: Callable[[pa.Array], Any]


class _Together(NamedTuple):
    columns: list[str]
    parse: Callable[[list[Any]], pa.Array]
    groups: list[_Alike]


class RawEncoder:
    def __init__(self, folder: Location, schema: Schema) -> None:
        self.parser, self.encoder = Parser(schema.source, schema.fields, labelled=False), Encoder(folder, schema.fields)
        plain, marks = [f for f in schema.fields if not f.multi and f.part is None], named_marks(schema.source) or "."
        self._others = [field for field in schema.fields if field not in plain]
        self._parser_of_others = Parser(schema.source, self._others, labelled=False)
        kinds = [
            ([f for f in plain if f.kind == "category"], lambda values: as_tokens(text_of(values))),
            (
                [f for f in plain if f.kind != "category"],
                lambda values: pa.array(as_numbers(numbers_of(values), marks)),
            ),
        ]
        self._together = [self._grouped(fields, parse) for fields, parse in kinds if fields]

    def block(self, block: Block) -> Columns:
        return self.encoder(self.parser.parse(block).features)

    def records(self, records: Sequence[Record]) -> Columns | None:
        """None unless all is in order. As a `Frame`, rows may leave out keys, and a fault is named with its place."""
        if all(type(record) is dict for record in records):
            with suppress(BadCellError, UserError, KeyError, TypeError):
                return self._encoded_together(records)
        return None

    def _encoded_together(self, records: Sequence[Record]) -> Columns:
        columns: Columns = {}
        rows = len(records)
        for names, parse, groups in self._together:
            parsed = parse([record[name] for name in names for record in records])
            for fields, start, encode in groups:
                own = parsed if len(groups) == 1 else parsed.slice(start * rows, len(fields) * rows)
                columns.update(zip(fields, encode(own).reshape(-1, rows), strict=True))
        if self._others:
            parser = self._parser_of_others
            blocks = Frame([{name: row[name] for name in parser.wanted} for row in records], ROWS).blocks
            parts = (parser.parse(block).features for block in blocks(parser.wanted))
            columns |= joined([convert_fields(self._others, part, self.encoder.encode) for part in parts])
        return columns

    def _grouped(self, fields: Sequence[Field], parse: Callable[[list[Any]], pa.Array]) -> _Together:
        columns: list[str] = []
        groups = []
        for alike, encode in self.encoder.in_groups(fields):
            groups.append(_Alike([field.name for field in alike], len(columns), encode))
            columns += [field.raw_column for field in alike]
        return _Together(columns, parse, groups)


def unseen_ids(fields: Sequence[Field], columns: Columns) -> Counter[str]:
    """For each raw column that has any, how many of its ids the vocabulary lacks. A date's parts count apart."""
    counts: Counter[str] = Counter()
    for field in fields:
        if field.kind == "category" and field.has_vocabulary:
            ids = columns[field.name].flatten().to_numpy() if field.multi else columns[field.name]
            if count := int(np.count_nonzero(ids == field.size - 1)):
                counts[field.name if isinstance(field.part, str) else field.raw_column] += count
    return counts
