"""The splits of a click log. Each looks over the rows that are set aside, and can then tell any row's split."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rec_dist.core.schema import LABEL, ROW, SESSION, TIME, Source
from rec_dist.data.shards import Columns
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.cuts import SessionSpans, TimeCuts
from rec_dist.preparation.formats import USER
from rec_dist.preparation.pieces import Piece, Pieces
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.splits import Positions, Splits, position_cuts, split_at, split_by_folds, split_whole

TIME_SAMPLE_ROWS = 1 << 20

Splitter = Callable[[Columns, Positions], Splits]
"""Takes rows of the main files, and their places in the shuffled order."""

Scan = Callable[[Callable[[Pieces, Piece], Any]], Iterator[Any]]
"""Applies a function to each piece of the main files, wherever it lies, and yields the results in any order."""


def choose_splitter(
    scan: Scan, rows: int, counters: Mapping[str, ValueCounter], settings: PrepareSettings, source: Source
) -> Splitter:
    """For so many `rows`. The `counters` are those that coded the columns `SESSION` and `USER`."""
    at_random = partial(split_at, position_cuts(rows, settings.ratios))
    if settings.split == "folds":
        labels = np.empty(rows, np.uint8)
        for first, part in scan(lambda pieces, piece: (piece.first_row, pieces.column(piece, LABEL).astype(np.uint8))):
            labels[first : first + len(part)] = part
        folds = split_by_folds(labels, settings.seed)
        return lambda columns, positions: folds[columns[ROW]]
    if settings.split == "random" or not any(settings.ratios[1:]):
        return lambda columns, positions: at_random(positions)
    if settings.by_time:
        return _by_time(scan, counters[SESSION] if settings.split == "time-session" else None, settings, source)
    name = SESSION if settings.split == "session" else USER
    counter = counters[name]
    for codes in scan(lambda pieces, piece: pieces.column(piece, name)):
        counter.count(codes[codes > 0])
    whole = split_whole(counter.keys, counter.counts, settings.ratios, settings.seed, settings.split)
    return lambda columns, positions: np.where(columns[name] > 0, whole[columns[name]], at_random(positions))


def _by_time(scan: Scan, sessions: ValueCounter | None, settings: PrepareSettings, source: Source) -> Splitter:
    sample = scan(lambda pieces, piece: pieces.column(piece, TIME)[pieces.positions(piece) < TIME_SAMPLE_ROWS])
    cuts = TimeCuts.choose(np.concatenate(list(sample)), settings, source)
    if not sessions:
        return lambda columns, positions: cuts.split(columns[TIME])
    parts = scan(lambda pieces, piece: (pieces.column(piece, SESSION), pieces.column(piece, TIME)))
    spans = SessionSpans(len(sessions.keys), parts)
    return lambda columns, positions: cuts.split(*spans.of(columns[SESSION], columns[TIME]))
