"""A model's tables, rounded and laid end to end, a piece at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self

from numpy.typing import NDArray

from rec_dist.data.scorers import Floats
from rec_dist.embeddings.base import Embeddings
from rec_dist.exports.manifest import Precision, TableRows
from rec_dist.exports.weights import FIRST_ORDER, Streamed, restored_vectors, stored_numbers, stored_vectors

_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class WholeTables:
    """Views, by table."""

    vectors: Mapping[str, Floats]
    first_order: Mapping[str, Floats]  # for all tables or none

    @classmethod
    def of(cls, embeddings: Embeddings) -> Self:
        """Those of the local back end."""
        rows = {shard.table: shard.values.detach().numpy() for shard in embeddings.shards()}
        return cls({name: own[:, :-1] for name, own in rows.items()}, {name: own[:, -1] for name, own in rows.items()})

    @cached_property
    def places(self) -> dict[str, TableRows]:
        counts = {name: len(table) for name, table in self.vectors.items()}
        firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
        return {name: TableRows(first=firsts[name], count=count) for name, count in counts.items()}

    @property
    def width(self) -> int:
        return next(iter(self.vectors.values())).shape[1]

    def stored(self, precision: Precision) -> dict[str, Streamed]:
        """The tensors of the weights' file. Nothing is read before their pieces are asked for."""
        rows, tensors = sum(place.count for place in self.places.values()), {}

        def add(tables: Mapping[str, Floats], convert: Callable[[Floats], dict[str, NDArray[Any]]]) -> None:
            def pieces(name: str) -> Iterator[NDArray[Any]]:
                return (convert(piece)[name] for piece in _pieces(tables))

            for name, sample in convert(next(_pieces(tables))[:1]).items():
                tensors[name] = Streamed(sample.dtype, (rows, *sample.shape[1:]), pieces(name))

        if self.width:
            add(self.vectors, partial(stored_vectors, precision=precision))
        if self.first_order:
            add(self.first_order, lambda numbers: {FIRST_ORDER: stored_numbers(numbers, precision)})
        return tensors

    def round(self, precision: Precision) -> None:
        """Make them what an export reads back."""
        for piece in _pieces(self.vectors) if self.width else ():
            piece[:] = rounded(piece, precision)
        for piece in _pieces(self.first_order):
            piece[:] = stored_numbers(piece, precision)


def rounded(vectors: Floats, precision: Precision) -> Floats:
    return restored_vectors(stored_vectors(vectors, precision))


def _pieces(tables: Mapping[str, Floats]) -> Iterator[Floats]:
    for table in tables.values():
        step = max(1, _PIECE_BYTES // table[0].nbytes)
        yield from (table[start : start + step] for start in range(0, len(table), step))
