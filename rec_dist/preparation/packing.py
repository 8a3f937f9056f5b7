"""Rows on their way to the shards, as int32 words that are quick to store and to move."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.data.entries import as_lists
from rec_dist.data.shards import Columns
from rec_dist.preparation.cells import list_lengths

Words = NDArray[np.int32]


class Packed(NamedTuple):
    cells: Words  # [columns, rows]; the last columns are the lengths of lists
    entries: Words  # of those lists, column after column

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, self.cells)
            np.save(file, self.entries)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(np.load(file), np.load(file))


class Packing:
    """Packs the columns of a layout whose values are all int32 or float32. A number keeps its bits."""

    def __init__(self, layout: pa.Schema) -> None:
        self._lists = {c.name: c.type.value_type.to_pandas_dtype() for c in layout if pa.types.is_list(c.type)}
        self._singles = {c.name: c.type.to_pandas_dtype() for c in layout if c.name not in self._lists}
        self.columns, self.lists = len(layout), len(self._lists)

    def pack(self, columns: Columns) -> Packed:
        cells = [columns[name].view(np.int32) for name in self._singles]
        cells += [list_lengths(columns[name]) for name in self._lists]
        entries = [columns[name].flatten().to_numpy().view(np.int32) for name in self._lists]
        return Packed(np.stack(cells), np.concatenate([np.zeros(0, np.int32), *entries]))

    def unpack(self, packed: Packed) -> Columns:
        """Views: a change to a column changes `packed`."""
        columns: Columns = {name: packed.cells[n].view(kind) for n, (name, kind) in enumerate(self._singles.items())}
        start = 0
        for (name, kind), lengths in zip(self._lists.items(), packed.cells[len(columns) :], strict=True):
            stop = start + lengths.sum()
            columns[name], start = as_lists(lengths, packed.entries[start:stop].view(kind)), stop
        return columns
