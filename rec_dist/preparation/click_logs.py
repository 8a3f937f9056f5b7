"""A click log to shards, in three streaming passes.

1. Read: parse the files, and set each block aside as provisional codes and numbers.
2. Shuffle: now that the rows are counted, split them, take note of the training rows, and deal rows to buckets.
3. Write: turn codes and numbers into ids, and each bucket into one shard per split.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.schema import FINGERPRINT, LABEL, ROW, SESSION, SPLITS, TIME, WEIGHT, Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.provenance import provenance_layout, provenance_name
from rec_dist.data.shards import GROUP_ROWS, Columns, shard_layout, write_columns, write_shard
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.cuts import check_filled, why_left_out
from rec_dist.preparation.days import check_order, day_of
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.fingerprints import RowSample, fingerprints, raw_keys, with_labels
from rec_dist.preparation.fitting import FieldFitter, with_vocabulary
from rec_dist.preparation.formats import Plan
from rec_dist.preparation.keys import Codes, Keys
from rec_dist.preparation.packing import Packing
from rec_dist.preparation.parsing import Parser
from rec_dist.preparation.pieces import Piece, Pieces
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.shuffling import Shuffler
from rec_dist.preparation.splits import LEFT_OUT, TRAIN, Positions, Splits
from rec_dist.preparation.splitters import USER, choose_splitter
from rec_dist.preparation.tallies import Tally
from rec_dist.preparation.threads import map_in_threads

BUCKET_ROWS = 1 << 19
BUCKET_WORDS = 1 << 25  # wide rows and long lists make for buckets of fewer rows


def prepare_clicks(
    inputs: Sequence[RawFiles], folder: Location, plan: Plan, settings: PrepareSettings, report: Report
) -> Schema:
    paths = [path for files in inputs for path in files.paths]
    if all(field.kind == "raw" for field in plan.fields):
        raise UserError(f"{paths[0]} gives no field with a table, and the models need one: ids, lists or buckets")
    check_order(paths, plan.source)
    with TemporaryDirectory(dir=folder if isinstance(folder, Path) else None) as scratch:
        job = _Preparation(plan, settings, folder, Path(scratch), report)
        job.read(inputs)
        schema = job.write(job.shuffle())
    if schema.splits["train"].clicks in (0, schema.splits["train"].rows):
        report(Message("warning: all training rows have the same label"))
    return schema


class _SetAside(NamedTuple):
    path: Path
    keys: list[Keys]  # of each raw column
    words: int
    stored_bytes: int


class _Preparation:
    def __init__(self, plan: Plan, settings: PrepareSettings, folder: Location, scratch: Path, report: Report) -> None:
        self._source, self._settings, self._report = plan.source, settings, report
        self._folder, self._scratch = folder, scratch
        self._weighted = plan.source.weight is not None
        self._id_columns = {name: raw for name, raw in ((SESSION, plan.source.session), (USER, plan.user)) if raw}
        self._counters = {name: ValueCounter() for name in self._id_columns}
        self._parser = Parser(plan.source, plan.fields, True, timed=True, id_columns=[*self._id_columns.values()])
        self._fitter = FieldFitter(plan.fields, settings)
        self._provenance = provenance_layout(plan.source)
        users = [pa.field(USER, pa.int32())] if plan.user else []
        self._packing = Packing(pa.schema([*shard_layout(plan.fields, self._weighted), *self._provenance, *users]))
        self._pieces = Pieces(self._packing, settings.seed, timed_by_row=plan.source.order == "row")
        self._sample = RowSample()
        self._words = 0

    def read(self, inputs: Sequence[RawFiles]) -> None:
        done, total = 0, sum(files.stored_bytes for files in inputs)
        for origin, files in enumerate(inputs):
            blocks = enumerate(self._parser.blocks(files), len(self._pieces))
            for path, keys, words, stored_bytes in map_in_threads(self._set_aside, blocks):
                self._pieces.add(path, origin, len(keys[0]))
                self._sample.add(keys)
                self._words += words
                done += stored_bytes
                self._report(Progress("reading", done, total, f"{sum(self._pieces.rows):,} rows"))

    def _set_aside(self, numbered: tuple[int, Block]) -> _SetAside:
        number, block = numbered
        rows, path = self._parser.parse(block), self._scratch / f"{number}.block"
        keys = raw_keys(rows, self._source)
        columns = self._fitter.provisional(rows.features, keys) | rows.targets
        columns |= {name: self._counters[name].code(rows.ids[raw]) for name, raw in self._id_columns.items()}
        columns[FINGERPRINT] = with_labels(fingerprints([*keys.values()]), columns[LABEL])
        columns[ROW] = np.zeros(len(rows), np.int64)  # `Pieces` fills this in, and any times by row
        if self._source.timed:
            columns[TIME] = np.full(len(rows), float(day_of(block.path) or 0)) if rows.times is None else rows.times
        packed = self._packing.pack(columns)
        packed.save(path)
        return _SetAside(path, [*keys.values()], packed.cells.size + packed.entries.size, block.stored_bytes)

    def shuffle(self) -> Shuffler:
        pieces, total = self._pieces, sum(self._pieces.rows)
        splitter = choose_splitter(pieces, self._counters, self._settings, self._source)
        fitting = 1 << max(1, BUCKET_WORDS * total // self._words).bit_length() - 1
        shuffler = Shuffler(self._scratch, total, self._packing.columns, self._packing.lists, min(BUCKET_ROWS, fitting))
        rows, weights = np.zeros(LEFT_OUT + 1, np.int64), np.zeros(LEFT_OUT + 1)  # by split
        times: list[float] = []  # the first and last of each piece

        def deal(piece: Piece) -> tuple[Splits, Columns]:
            packed, positions = pieces.take(piece), pieces.positions(piece)
            columns, ready_made = self._packing.unpack(packed), piece.origin != TRAIN
            splits = np.full(piece.rows, piece.origin, np.uint8) if ready_made else splitter(columns, positions)
            self._fitter.observe(columns, splits == TRAIN, positions)
            if SESSION in columns:
                self._counters[SESSION].count(columns[SESSION])
            shuffler.put(packed, positions, splits)
            return splits, columns

        for done, (splits, columns) in enumerate(map_in_threads(deal, pieces), 1):
            rows += np.bincount(splits, minlength=len(rows))
            weights += np.bincount(splits, columns.get(WEIGHT), len(rows))
            times += [columns[TIME].min(), columns[TIME].max()] if TIME in columns else []
            self._report(Progress("shuffling", done, len(pieces)))
        if self._settings.by_time:
            check_filled(rows, self._settings, " to ".join(map(self._source.time_text, (min(times), max(times)))))
        if rows[LEFT_OUT]:
            self._report(Message(f"left out {rows[LEFT_OUT]:,} of {total:,} rows: {why_left_out(self._settings)}"))
        for split, count, weight in zip(SPLITS, rows, weights, strict=False):
            if count and not weight:
                raise UserError(f"column {self._source.weight}: all {split} rows have the weight 0")
        return shuffler

    def write(self, shuffler: Shuffler) -> Schema:
        min_count = self._fitter.finish(self._folder)
        sessions, session_ids = None, None
        if SESSION in self._counters:
            sessions, session_ids = with_vocabulary(
                Field(name=SESSION, kind="category"), self._counters[SESSION], 1, self._folder
            )
        tallies = {split: Tally() for split in SPLITS}
        buckets = map_in_threads(partial(self._write_bucket, shuffler, session_ids), range(shuffler.buckets))
        for done, written in enumerate(buckets, 1):
            for split, tally in written.items():
                tallies[split].include(tally)
            self._report(Progress("writing", done, shuffler.buckets))
        return Schema(
            fields=tuple(self._fitter.fields),
            splits={split: tally.split(GROUP_ROWS) for split, tally in tallies.items()},
            weighted=self._weighted,
            source=self._source,
            sessions=sessions,
            repeat_chance=self._sample.repeat_chance(),
            prepared_with=self._settings.model_dump(mode="json") | {"min_count": min_count},
        )

    def _write_bucket(self, shuffler: Shuffler, session_ids: Codes | None, number: int) -> dict[str, Tally]:
        bucket = shuffler.take(number)

        def write(split: str, rows: Positions) -> Tally:
            tally, origins = Tally(), []

            def group(start: int) -> Columns:
                columns = self._packing.unpack(bucket.take(rows[start : start + GROUP_ROWS]))
                if session_ids is not None:
                    columns[SESSION] = session_ids[columns[SESSION]]
                tally.count(columns)
                origins.append({name: columns[name].copy() for name in self._provenance.names})  # frees the rest
                return columns | self._fitter.final(columns)

            name, groups = f"{split}/{number:05}.parquet", map(group, range(0, len(rows), GROUP_ROWS))
            tally.shards.append(write_shard(self._folder, name, self._fitter.fields, groups, self._weighted))
            tally.provenance.append(
                write_columns(self._folder, provenance_name(split, number), self._provenance, origins)
            )
            return tally

        return {split: write(split, rows) for index, split in enumerate(SPLITS) if len(rows := bucket.rows_of(index))}
