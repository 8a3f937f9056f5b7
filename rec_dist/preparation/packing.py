"""Rows on their way to the shards, as int32 words that are quick to store and to move."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import Any, NamedTuple, Self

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

    @classmethod
    def joined(cls, parts: Sequence[Self], lists: int) -> Self:
        """Of rows that have so many `lists`."""
        if len(parts) == 1:
            return parts[0]
        by_part = [np.split(part.entries, part.cells[len(part.cells) - lists :].sum(1).cumsum()) for part in parts]
        entries = [entries for column in zip(*by_part, strict=True) for entries in column]
        return cls(np.concatenate([part.cells for part in parts], axis=1), np.concatenate(entries))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, self.cells)
            np.save(file, self.entries)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(np.load(file), np.load(file))

    @classmethod
    def mapped(cls, path: Path) -> Self:
        """The file's own cells, to read a few columns without loading the rest. It has no entries."""
        return cls(np.load(path, mmap_mode="r"), np.zeros(0, np.int32))


class Packing:
    """Packs the columns of a layout whose values take four bytes or, outside lists, eight. A number keeps its bits."""

    def __init__(self, layout: pa.Schema) -> None:
        self._lists = {c.name: c.type.value_type.to_pandas_dtype() for c in layout if pa.types.is_list(c.type)}
        self._singles = {c.name: np.dtype(c.type.to_pandas_dtype()) for c in layout if c.name not in self._lists}
        bounds = [0, *accumulate(kind.itemsize // 4 for kind in self._singles.values())]
        self._places = dict(zip(self._singles, starmap(slice, pairwise(bounds)), strict=True))
        self.columns, self.lists = bounds[-1] + len(self._lists), len(self._lists)

    def pack(self, columns: Columns) -> Packed:
        cells = [words for name in self._singles for words in _words(columns[name])]
        cells += [list_lengths(columns[name]) for name in self._lists]
        entries = [columns[name].flatten().to_numpy().view(np.int32) for name in self._lists]
        return Packed(np.stack(cells), np.concatenate([np.zeros(0, np.int32), *entries]))

    def replace(self, packed: Packed, name: str, column: NDArray[Any]) -> None:
        packed.cells[self._places[name]] = _words(column)

    def single(self, packed: Packed, name: str) -> NDArray[Any]:
        words = packed.cells[self._places[name]]
        return (words[0] if len(words) == 1 else np.stack(list(words), axis=1).ravel()).view(self._singles[name])

    def unpack(self, packed: Packed) -> Columns:
        columns: Columns = {name: self.single(packed, name) for name in self._singles}
        start = 0
        for (name, kind), lengths in zip(self._lists.items(), packed.cells[self.columns - self.lists :], strict=True):
            stop = start + lengths.sum()
            columns[name], start = as_lists(lengths, packed.entries[start:stop].view(kind)), stop
        return columns


def _words(column: NDArray[Any]) -> Words:
    """[words of a value, rows]."""
    return column.view(np.int32).reshape(-1, column.itemsize // 4).T
