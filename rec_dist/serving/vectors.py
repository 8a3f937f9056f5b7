"""A table's vectors by raw id."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.data.scorers import Floats
from rec_dist.serving.raw_ids import tokens_of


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
