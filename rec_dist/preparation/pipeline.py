"""Raw files of any format to prepared data. Click logs take three streaming passes.

1. Read: parse the files, and set each block aside as provisional codes and numbers.
2. Shuffle: now that the rows are counted, split them, take note of the training rows, and deal rows to buckets.
3. Write: turn codes and numbers into ids, and each bucket into one shard per split.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.machine import keep_heap
from rec_dist.core.outputs import check_replaceable, staged_folder
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.schema import LABEL, SPLITS, WEIGHT, Schema, Shard, Split
from rec_dist.core.settings import refuse_unknown
from rec_dist.data.shards import GROUP_ROWS, Columns, shard_layout, write_shard
from rec_dist.data.vocabularies import VOCABULARY_FILES
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.cells import Floats
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.fitting import FieldFitter
from rec_dist.preparation.formats import FORMATS, Plan
from rec_dist.preparation.packing import Packed, Packing
from rec_dist.preparation.parsing import Parser
from rec_dist.preparation.sequences.pipeline import SEQUENCE_FILES, SEQUENCE_FORMATS, prepare_sequences
from rec_dist.preparation.sequences.settings import HistorySettings
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.shuffling import Shuffler
from rec_dist.preparation.splits import (
    TRAIN,
    Positions,
    Splits,
    position_cuts,
    shuffled_positions,
    split_at,
    split_by_folds,
    time_cuts,
)
from rec_dist.preparation.threads import map_in_threads

BUCKET_ROWS = 1 << 19
BUCKET_WORDS = 1 << 25  # wide rows and long lists make for buckets of fewer rows
TIME_SAMPLE_ROWS = 1 << 20
_OWN_FILES = [VOCABULARY_FILES, *(f"{split}/[0-9]*.parquet" for split in SPLITS), *SEQUENCE_FILES]


def prepare(
    kind: str, paths: Sequence[Path], out: Path, values: Mapping[str, Any], overwrite: bool, report: Report
) -> Schema:
    refuse_unknown([kind], [*FORMATS, *SEQUENCE_FORMATS], "format")
    settings = (FORMATS[kind].settings if kind in FORMATS else SEQUENCE_FORMATS[kind]).parse(values)
    inputs = [RawFiles.find(names) for names in (paths, *settings.other_inputs)]
    _check_inputs(inputs, out)
    check_replaceable(out, overwrite, Schema.file_name, _OWN_FILES)
    keep_heap()
    if isinstance(settings, HistorySettings):
        with staged_folder(out) as folder:
            schema = prepare_sequences(inputs, folder, settings, report)
            schema.save(folder)
        return schema
    plan = FORMATS[kind].plan(inputs[TRAIN], settings, report)
    if all(field.kind == "raw" for field in plan.fields):
        raise UserError(f"{paths[0]} gives no field with a table, and the models need one: ids, lists or buckets")
    _refuse_idle(values, plan, settings)
    with staged_folder(out) as folder, TemporaryDirectory(dir=folder) as scratch:
        job = _Preparation(plan, settings, folder, Path(scratch), report)
        job.read(inputs)
        schema = job.write(job.shuffle())
        schema.save(folder)
    if schema.splits["train"].clicks in (0, schema.splits["train"].rows):
        report(Message("warning: all training rows have the same label"))
    return schema


def _check_inputs(inputs: Sequence[RawFiles], out: Path) -> None:
    if not inputs[TRAIN].named:
        raise UserError("no input files")
    seen = set()
    for path in (path for files in inputs for path in files.paths):
        if path.resolve() in seen:
            raise UserError(f"{path} is given twice, which would count its rows twice")
        if path.resolve().is_relative_to(out.resolve()):
            raise UserError(f"{path} lies inside --out {out}: choose another folder")
        seen.add(path.resolve())
    for name in (name for files in inputs for name, _ in files.named):
        if out.resolve().is_relative_to(name.resolve()):
            raise UserError(f"--out {out} lies inside the input {name}: choose another folder")


def _refuse_idle(values: Mapping[str, Any], plan: Plan, settings: PrepareSettings) -> None:
    """Such a setting most often means that a column did not get the role that the user had in mind."""
    fields, timed = plan.fields, settings.split == "time"
    numbers = any(field.kind != "category" for field in fields)
    dates = any(isinstance(field.part, str) for field in fields)
    needs = {
        "min_count": ("has a vocabulary", any(field.has_vocabulary for field in fields)),
        "hash_buckets": ("is categorical", any(field.hashed for field in fields)),
        "separator": ("is a list", any(field.multi for field in fields)),
        "date_format": ("is a date", dates or timed),
        "decimal": ("is numeric", numbers or timed or plan.source.weight),
        "dense": ("is numeric", numbers or values.get("dense") == "drop"),
        "dense_transform": ("is numeric", numbers),
        "dense_position": ("is numeric", numbers),
    }
    for name, (need, met) in needs.items():
        if values.get(name) and not met:
            raise UserError(f"setting {name} has no effect: with these settings no field {need}")


class _Piece(NamedTuple):
    """A block that has been set aside."""

    path: Path
    origin: int  # TRAIN for the rows to be split, or the split that came ready-made
    first_row: int  # among those of its origin
    rows: int


class _Preparation:
    def __init__(self, plan: Plan, settings: PrepareSettings, folder: Path, scratch: Path, report: Report) -> None:
        self._source, self._settings, self._report = plan.source, settings, report
        self._folder, self._scratch = folder, scratch
        self._weighted = plan.source.weight is not None
        self._parser = Parser(plan.source, plan.fields, labelled=True, timed=settings.split == "time")
        self._fitter = FieldFitter(plan.fields, settings)
        self._packing = Packing(shard_layout(plan.fields, self._weighted))
        self._pieces: list[_Piece] = []
        self._rows = [0, 0, 0]  # by origin
        self._words = 0

    def read(self, inputs: Sequence[RawFiles]) -> None:
        done, total = 0, sum(files.stored_bytes for files in inputs)
        for origin, files in enumerate(inputs):
            blocks = enumerate(self._parser.blocks(files), len(self._pieces))
            for path, rows, words, stored_bytes in map_in_threads(self._set_aside, blocks):
                self._pieces.append(_Piece(path, origin, self._rows[origin], rows))
                self._rows[origin] += rows
                self._words += words
                done += stored_bytes
                self._report(Progress("reading", done, total, f"{sum(self._rows):,} rows"))

    def _set_aside(self, numbered: tuple[int, Block]) -> tuple[Path, int, int, int]:
        number, block = numbered
        rows, path = self._parser.parse(block), self._scratch / f"{number}.block"
        packed = self._packing.pack(self._fitter.provisional(rows.features) | rows.targets)
        packed.save(path)
        if rows.times is not None:
            rows.times.tofile(path.with_suffix(".times"))
        return path, len(rows), packed.cells.size + packed.entries.size, block.stored_bytes

    def shuffle(self) -> Shuffler:
        splitter, total = self._splitter(), sum(self._rows)
        fitting = 1 << max(1, BUCKET_WORDS * total // self._words).bit_length() - 1
        shuffler = Shuffler(self._scratch, total, self._packing.columns, self._packing.lists, min(BUCKET_ROWS, fitting))
        filled: set[int] = set()  # the splits that have rows, and those that have some of weight above 0
        weighty: set[int] = set()

        def deal(piece: _Piece) -> None:
            packed, positions = Packed.load(piece.path), self._positions(piece)
            piece.path.unlink()
            ready_made = piece.origin != TRAIN
            splits = np.full(piece.rows, piece.origin, np.uint8) if ready_made else splitter(piece, positions)
            columns = self._packing.unpack(packed)
            self._fitter.observe(columns, splits == TRAIN, positions)
            shuffler.put(packed, positions, splits)
            if self._weighted:
                filled.update(np.unique(splits).tolist())
                weighty.update(np.unique(splits[columns[WEIGHT] > 0]).tolist())

        for done, _ in enumerate(map_in_threads(deal, self._pieces), 1):
            self._report(Progress("shuffling", done, len(self._pieces)))
        if weightless := filled - weighty:
            raise UserError(f"column {self._source.weight}: all {SPLITS[min(weightless)]} rows have the weight 0")
        return shuffler

    def _positions(self, piece: _Piece) -> Positions:
        """Each origin is shuffled by itself, so that ready-made splits do not change the training rows' order."""
        positions = shuffled_positions(piece.first_row, piece.rows, self._rows[piece.origin], self._settings.seed)
        return positions + sum(self._rows[: piece.origin])

    def _splitter(self) -> Callable[[_Piece, Positions], Splits]:
        settings, pieces = self._settings, [piece for piece in self._pieces if piece.origin == TRAIN]
        if settings.split == "random":
            cuts = position_cuts(self._rows[TRAIN], settings.ratios)
            return lambda piece, positions: split_at(cuts, positions)
        if settings.split == "time":
            sample = [_times(piece)[self._positions(piece) < TIME_SAMPLE_ROWS] for piece in pieces]
            cuts = time_cuts(np.concatenate(sample), settings.ratios)
            return lambda piece, positions: split_at(cuts, _times(piece))
        labels = [self._packing.unpack(Packed.load(piece.path))[LABEL].astype(np.uint8) for piece in pieces]
        splits = split_by_folds(np.concatenate(labels), settings.seed)
        return lambda piece, positions: splits[piece.first_row : piece.first_row + piece.rows]

    def write(self, shuffler: Shuffler) -> Schema:
        min_count = self._fitter.finish(self._folder)
        shards: dict[str, list[Shard]] = {split: [] for split in SPLITS}
        clicks = dict.fromkeys(SPLITS, 0)
        buckets = map_in_threads(lambda number: self._write_bucket(shuffler, number), range(shuffler.buckets))
        for done, written in enumerate(buckets, 1):
            for split, shard, shard_clicks in written:
                shards[split].append(shard)
                clicks[split] += shard_clicks
            self._report(Progress("writing", done, shuffler.buckets))
        return Schema(
            fields=tuple(self._fitter.fields),
            splits={n: Split(clicks=clicks[n], group_rows=GROUP_ROWS, shards=tuple(shards[n])) for n in SPLITS},
            weighted=self._weighted,
            source=self._source,
            prepared_with=self._settings.model_dump(mode="json") | {"min_count": min_count},
        )

    def _write_bucket(self, shuffler: Shuffler, number: int) -> list[tuple[str, Shard, int]]:
        bucket, written, clicks = shuffler.take(number), [], []

        def group(rows: Positions) -> Columns:
            columns = self._packing.unpack(bucket.take(rows))
            clicks.append(int(columns[LABEL].sum()))
            return columns | self._fitter.final(columns)

        for index, split in enumerate(SPLITS):
            if len(rows := bucket.rows_of(index)):
                groups = (group(rows[at : at + GROUP_ROWS]) for at in range(0, len(rows), GROUP_ROWS))
                name = f"{split}/{number:05}.parquet"
                shard = write_shard(self._folder, name, self._fitter.fields, groups, self._weighted)
                written.append((split, shard, sum(clicks)))
                clicks.clear()
        return written


def _times(piece: _Piece) -> Floats:
    return np.fromfile(piece.path.with_suffix(".times"))
