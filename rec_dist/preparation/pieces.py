"""Blocks of rows that have been parsed and set aside, until the split is known."""

from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import ROW, TIME
from rec_dist.data.shards import Columns
from rec_dist.preparation.packing import Packed, Packing
from rec_dist.preparation.splits import Positions, shuffled_positions


class Piece(NamedTuple):
    rank: int
    path: Path  # on that rank's disk
    origin: int  # TRAIN for the rows to be split, or the split that came ready-made
    first_row: int  # among those of its origin
    rows: int


class Pieces(list[Piece]):
    """Blocks are parsed side by side, before it is known how many rows precede them, and so numbered on loading."""

    def __init__(self, packing: Packing, seed: int, timed_by_row: bool) -> None:
        self.packing, self._seed, self._timed_by_row = packing, seed, timed_by_row
        self.rows = [0, 0, 0]  # by origin
        self.words = 0

    def add(self, rank: int, path: Path, origin: int, rows: int, words: int) -> None:
        self.append(Piece(rank, path, origin, self.rows[origin], rows))
        self.rows[origin] += rows
        self.words += words

    def of_rank(self, rank: int) -> Self:
        """With the totals of all."""
        own = copy(self)
        own[:] = [piece for piece in self if piece.rank == rank]
        return own

    def positions(self, piece: Piece) -> Positions:
        """Each origin is shuffled by itself, so that ready-made splits do not change the training rows' order."""
        positions = shuffled_positions(piece.first_row, piece.rows, self.rows[piece.origin], self._seed)
        return positions + sum(self.rows[: piece.origin])

    def column(self, piece: Piece, name: str) -> NDArray[Any]:
        numbers = self._numbers(piece)
        return np.array(numbers[name] if name in numbers else self.packing.single(Packed.mapped(piece.path), name))

    def take(self, piece: Piece) -> Packed:
        """Once for each piece, which then frees its space."""
        packed = Packed.load(piece.path)
        piece.path.unlink()
        for name, column in self._numbers(piece).items():
            self.packing.replace(packed, name, column)
        return packed

    def _numbers(self, piece: Piece) -> Columns:
        rows = np.arange(piece.first_row, piece.first_row + piece.rows)
        return {ROW: rows} | ({TIME: rows + 1.0 + sum(self.rows[: piece.origin])} if self._timed_by_row else {})
