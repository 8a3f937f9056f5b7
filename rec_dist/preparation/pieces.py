"""Blocks of rows that have been parsed and set aside, until the split is known."""

from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rec_dist.preparation.packing import Packed, Packing
from rec_dist.preparation.splits import Positions, shuffled_positions


class Piece(NamedTuple):
    path: Path
    origin: int  # TRAIN for the rows to be split, or the split that came ready-made
    first_row: int  # among those of its origin
    rows: int


class Pieces(list[Piece]):
    def __init__(self, packing: Packing, seed: int) -> None:
        self._packing, self._seed = packing, seed
        self.rows = [0, 0, 0]  # by origin

    def add(self, path: Path, origin: int, rows: int) -> Piece:
        self.append(Piece(path, origin, self.rows[origin], rows))
        self.rows[origin] += rows
        return self[-1]

    def positions(self, piece: Piece) -> Positions:
        """Each origin is shuffled by itself, so that ready-made splits do not change the training rows' order."""
        positions = shuffled_positions(piece.first_row, piece.rows, self.rows[piece.origin], self._seed)
        return positions + sum(self.rows[: piece.origin])

    def column(self, piece: Piece, name: str) -> NDArray[Any]:
        return self._packing.single(Packed.mapped(piece.path), name).copy()

    def replace(self, piece: Piece, name: str, column: NDArray[Any]) -> None:
        self._packing.replace(Packed.mapped(piece.path), name, column)
