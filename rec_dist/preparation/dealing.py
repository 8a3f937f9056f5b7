"""The second and third pass over a click log: each rank deals its rows to buckets, and then writes whole buckets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import SESSION, SPLITS, TIME, WEIGHT, Field
from rec_dist.core.storage import Location
from rec_dist.data.provenance import provenance_layout, provenance_name
from rec_dist.data.shards import Columns, joined, taken, write_columns, write_shard
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.fitting import FieldFitter
from rec_dist.preparation.formats import Plan
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.pieces import Piece, Pieces
from rec_dist.preparation.row_samples import sample_keys, sample_of
from rec_dist.preparation.shuffling import Shuffler
from rec_dist.preparation.splits import LEFT_OUT, TRAIN, Positions
from rec_dist.preparation.splitters import Splitter
from rec_dist.preparation.tallies import Tally
from rec_dist.preparation.threads import map_in_threads

_PLACE = "__place__"

Result = TypeVar("Result")


class Dealt(NamedTuple):
    """What one piece held."""

    rows: NDArray[np.integer]  # by split
    weights: NDArray[np.integer | np.floating]
    times: list[float]  # the first and last


class Output(NamedTuple):
    folder: Location
    fields: Sequence[Field]  # as fitted
    session_ids: Codes | None  # by code
    group_rows: int


class Dealer:
    """One rank's. Only it can turn its provisional codes into ids, so its rows stay with it until they are written."""

    def __init__(
        self, scratch: Path, threads: int, plan: Plan, pieces: Pieces, bucket_rows: int, fitter: FieldFitter
    ) -> None:
        self._threads, self._source, self._pieces, self._fitter = threads, plan.source, pieces, fitter
        self._packing = pieces.packing
        self._shuffler = Shuffler(scratch, sum(pieces.rows), self._packing.columns, self._packing.lists, bucket_rows)
        self._sampled: list[Columns] = []

    def scan(self, look: Callable[[Pieces, Piece], Result]) -> Iterator[Result]:
        main = (piece for piece in self._pieces if piece.origin == TRAIN)
        yield from map_in_threads(partial(look, self._pieces), main, self._threads)

    def deal(self, splitter: Splitter, sessions: ValueCounter | None) -> Iterator[Dealt]:
        def deal(piece: Piece) -> Dealt:
            packed, positions = self._pieces.take(piece), self._pieces.positions(piece)
            columns, ready_made = self._packing.unpack(packed), piece.origin != TRAIN
            splits = np.full(piece.rows, piece.origin, np.uint8) if ready_made else splitter(columns, positions)
            self._fitter.observe(columns, splits == TRAIN, positions)
            self._sampled += sample_of(columns, splits, piece.origin, self._pieces.rows[piece.origin])
            if sessions:
                sessions.count(columns[SESSION])
            self._shuffler.put(packed, positions, splits)
            rows, weights = (np.bincount(splits, weights, LEFT_OUT + 1) for weights in (None, columns.get(WEIGHT)))
            return Dealt(rows, weights, [columns[TIME].min(), columns[TIME].max()] if TIME in columns else [])

        yield from map_in_threads(deal, self._pieces, self._threads)
        self._shuffler.flush()

    def sample(self) -> Iterator[Columns]:
        """Between dealing and fitting."""
        if self._sampled:
            columns = joined(self._sampled)
            yield sample_keys(columns, self._fitter.keyed(columns), self._source)

    def begin_output(self, output: Output) -> None:
        self._output = output

    def write(self, buckets: Iterable[int], dealers: Sequence["Dealer"]) -> Iterator[tuple[int, list[Tally]]]:
        """Each bucket becomes a shard of each split."""

        def write(number: int) -> tuple[int, list[Tally]]:
            if len(dealers) == 1:
                splits = self._groups(number)
            else:  # all start with another rank, or all would wait for the first
                parts = [dealers[(number + n) % len(dealers)].give_up(number) for n in range(len(dealers))]
                splits = [self._interleaved(of_split) for of_split in zip(*parts, strict=True)]
            return number, [self._write(split, number, groups) for split, groups in zip(SPLITS, splits, strict=True)]

        yield from map_in_threads(write, buckets, self._threads)

    def give_up(self, bucket: int) -> list[list[Columns]]:
        return [list(groups) for groups in self._groups(bucket)]

    def _groups(self, number: int) -> list[Iterator[Columns]]:
        """For each split, this rank's rows of the bucket in their final form and order."""
        bucket, output = self._shuffler.take(number), self._output

        def groups(rows: Positions) -> Iterator[Columns]:
            for some in _in_groups(rows, output.group_rows):
                columns = self._packing.unpack(bucket.take(some)) | {_PLACE: bucket.places[some]}
                if output.session_ids is not None:
                    columns[SESSION] = output.session_ids[columns[SESSION]]
                yield columns | self._fitter.final(output.fields, columns)

        return [groups(bucket.rows_of(split)) for split in range(len(SPLITS))]

    def _interleaved(self, by_rank: Sequence[list[Columns]]) -> Iterator[Columns]:
        if parts := [group for groups in by_rank for group in groups]:
            columns = joined(parts)
            for rows in _in_groups(np.argsort(columns[_PLACE], kind="stable"), self._output.group_rows):
                yield taken(columns, rows)

    def _write(self, split: str, number: int, groups: Iterator[Columns]) -> Tally:
        tally, layout, origins = Tally(), provenance_layout(self._source), []

        def noted(columns: Columns) -> Columns:
            tally.count(columns)
            origins.append({name: columns[name].copy() for name in layout.names})  # frees the rest
            return columns

        if first := next(groups, None):
            folder, name, rows = self._output.folder, f"{split}/{number:05}.parquet", map(noted, chain([first], groups))
            tally.shards.append(write_shard(folder, name, self._output.fields, rows, bool(self._source.weight)))
            tally.provenance.append(write_columns(folder, provenance_name(split, number), layout, origins))
        return tally


def _in_groups(rows: Positions, size: int) -> Iterator[Positions]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
