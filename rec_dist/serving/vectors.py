"""A table's vectors by raw id."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.inputs import Ids
from rec_dist.core.settings import refuse_unknown
from rec_dist.data.scorers import Floats, Scorer
from rec_dist.data.scoring_files import scoring_fields
from rec_dist.preparation.encoding import Vocabulary, encode_without_vocabulary
from rec_dist.preparation.keys import Codes
from rec_dist.serving.raw_ids import first_few, tokens_of
from rec_dist.serving.recommending import Recommender


class Vectors(Mapping[Any, Floats]):
    """Row n of `matrix` is that of `ids[n]`. As a mapping, it takes an id as text or as a number."""

    def __init__(self, ids: pa.Array, matrix: Floats) -> None:
        self._ids, self.matrix = ids, matrix

    @cached_property
    def ids(self) -> list[str]:
        return list(self._ids.to_pylist())

    def to_arrow(self) -> pa.Table:
        """The columns `id` and `vector`."""
        vectors = pa.array(np.ravel(self.matrix))
        for width in reversed(self.matrix.shape[1:]):
            vectors = pa.FixedSizeListArray.from_arrays(vectors, width)
        return pa.table({"id": self._ids, "vector": vectors})

    def __getitem__(self, raw_id: Any) -> Floats:
        try:
            found = isinstance(raw_id, str) and raw_id in self._rows
            return self.matrix[self._rows[raw_id if found else tokens_of([raw_id], "the id")[0].as_py()]]
        except (KeyError, UserError):
            raise KeyError(raw_id) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self._ids):,} vectors of shape {self.matrix.shape[1:]}>"

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {raw_id: row for row, raw_id in enumerate(self.ids)}


def vectors_of(
    scorer: Scorer,
    name: str,
    ids: Ids | None,
    vocabularies: Mapping[str, Vocabulary],
    recommender: Recommender | None,
) -> Vectors:
    """`name` is a field's, or else its column's. Only a `recommender` has vectors for users that are no column."""
    fields = {field.name: field for field in scoring_fields(scorer.schema) if field.kind == "category"}
    fields = {field.raw_column: field for field in fields.values() if field.part is None} | fields
    refuse_unknown([name], fields, "column of ids")
    field, tokens = fields[name], None if ids is None else tokens_of(ids, "the ids")
    if not field.hashed:
        tokens, rows = _rows(vocabularies[field.table], tokens, name)
    elif tokens is None:
        raise UserError(f"column {name} is hashed, and so has no list of its ids: pass `ids`")
    else:
        rows = encode_without_vocabulary(field, tokens)
    if recommender and name == "user" and len(rows):
        return Vectors(tokens, recommender.user_vectors(rows))
    if len(matrix := scorer.vectors(field.table, rows)) and not matrix.size:
        raise UserError(f"{scorer.model} has no vectors for {name}")
    return Vectors(tokens, matrix)


def _rows(vocabulary: Vocabulary, tokens: pa.Array | None, name: str) -> tuple[pa.Array, Codes]:
    if tokens is None:
        return vocabulary.values, np.arange(1, len(vocabulary.values) + 1, dtype=np.int32)
    if not (rows := vocabulary.known_ids(tokens)).all():
        unknown = tokens.filter(rows == 0)
        raise UserError(f"the model lacks {len(unknown):,} of these ids of {name}: {first_few(unknown)}")
    return tokens, rows
