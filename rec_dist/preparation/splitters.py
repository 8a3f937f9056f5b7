"""The splits of a click log. Each looks over the rows that are set aside, and can then tell any row's split."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from rec_dist.core.schema import LABEL, ROW, SESSION, TIME, Source
from rec_dist.data.shards import Columns
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.cuts import SessionSpans, TimeCuts
from rec_dist.preparation.pieces import Piece, Pieces
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.splits import (
    TRAIN,
    Positions,
    Splits,
    position_cuts,
    split_at,
    split_by_folds,
    split_whole,
)

USER = "__user__"
TIME_SAMPLE_ROWS = 1 << 20

Splitter = Callable[[Columns, Positions], Splits]
"""Takes rows of the main files, and their places in the shuffled order."""


def choose_splitter(
    pieces: Pieces, counters: Mapping[str, ValueCounter], settings: PrepareSettings, source: Source
) -> Splitter:
    """The `counters` are those that coded the columns `SESSION` and `USER`."""
    main = [piece for piece in pieces if piece.origin == TRAIN]
    at_random = partial(split_at, position_cuts(pieces.rows[TRAIN], settings.ratios))
    if settings.split == "folds":
        labels = np.concatenate([pieces.column(piece, LABEL).astype(np.uint8) for piece in main])
        folds = split_by_folds(labels, settings.seed)
        return lambda columns, positions: folds[columns[ROW]]
    if settings.split == "random" or not any(settings.ratios[1:]):
        return lambda columns, positions: at_random(positions)
    if settings.by_time:
        sessions = counters[SESSION] if settings.split == "time-session" else None
        return _by_time(pieces, main, sessions, settings, source)
    name = SESSION if settings.split == "session" else USER
    for piece in main:
        codes = pieces.column(piece, name)
        counters[name].count(codes[codes > 0])
    whole = split_whole(counters[name].keys, counters[name].counts, settings.ratios, settings.seed, settings.split)
    return lambda columns, positions: np.where(columns[name] > 0, whole[columns[name]], at_random(positions))


def _by_time(
    pieces: Pieces, main: list[Piece], sessions: ValueCounter | None, settings: PrepareSettings, source: Source
) -> Splitter:
    spans = SessionSpans(len(sessions.keys)) if sessions else None
    sample: list[Floats] = []
    for piece in main:
        times = pieces.column(piece, TIME)
        sample.append(times[pieces.positions(piece) < TIME_SAMPLE_ROWS])
        if spans:
            spans.add(pieces.column(piece, SESSION), times)
    cuts = TimeCuts.choose(np.concatenate(sample), settings, source)
    if spans:
        return lambda columns, positions: cuts.split(*spans.of(columns[SESSION], columns[TIME]))
    return lambda columns, positions: cuts.split(columns[TIME])
