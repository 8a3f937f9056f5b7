"""Raw files to prepared data, in three streaming passes.

1. Read: parse the text, once, and set each block aside as provisional codes and numbers.
2. Shuffle: now that the rows are counted, split them, count the training rows' codes, and deal rows to buckets.
3. Write: turn codes into vocabulary ids, and each bucket into one shard per split.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.machine import keep_heap
from rec_dist.core.outputs import check_replaceable, staged_folder
from rec_dist.core.progress import Progress, Report
from rec_dist.core.schema import LABEL, SPLITS, Field, Schema, Shard, Split
from rec_dist.data.shards import GROUP_ROWS, Columns, write_shard
from rec_dist.data.vocabularies import VOCABULARY_FILES, save_vocabulary
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.criteo import CATEGORICAL, NUMERIC, read_criteo
from rec_dist.preparation.delimited import DelimitedBlock
from rec_dist.preparation.encoding import encode_without_vocabulary, tokens
from rec_dist.preparation.keys import Codes
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.shuffling import ShuffleFile
from rec_dist.preparation.splits import TRAIN, Splitter, shuffled_positions, split_by_folds, split_by_ratios
from rec_dist.preparation.threads import map_in_threads

BUCKET_ROWS = 1 << 19
# A row on its way is int32 cells: these two, then one per field (a number keeps its float32 bits).
_LABEL_CELL, _SPLIT_CELL = 0, 1


def prepare_criteo(
    paths: Sequence[Path], out: Path, settings: PrepareSettings, overwrite: bool, report: Report
) -> Schema:
    _check_inputs(paths, out)
    check_replaceable(
        out, overwrite, Schema.file_name, [VOCABULARY_FILES, *(f"{split}/[0-9]*.parquet" for split in SPLITS)]
    )
    keep_heap()
    with staged_folder(out) as folder, TemporaryDirectory(dir=folder) as scratch:
        job = _Preparation(plan_fields(NUMERIC, CATEGORICAL, settings), settings, folder, Path(scratch), report)
        bounds = job.read(read_criteo(paths, labelled=True), sum(path.stat().st_size for path in paths))
        shuffled = job.shuffle(bounds)
        schema = job.write(shuffled)
        schema.save(folder)
    return schema


def plan_fields(numeric: Sequence[str], categorical: Sequence[str], settings: PrepareSettings) -> list[Field]:
    """The fields in their final order. Those with a vocabulary get their size later."""
    categories = [
        Field(
            name=name,
            kind="category",
            hashed=settings.hash_buckets is not None,
            size=(settings.hash_buckets or 0) + 1,
            missing="zero_vector" if settings.protocol == "autoint" else "own_id",
        )
        for name in categorical
    ]
    if settings.dense == "drop":
        return categories
    numbers = [
        Field(
            name=name,
            kind=settings.dense,
            size=int(settings.dense == "vector"),
            transform=settings.dense_transform,
            missing="own_id" if settings.dense == "bucket" and settings.protocol != "bars" else "as_zero",
        )
        for name in numeric
    ]
    return numbers + categories if settings.dense_position == "first" else categories + numbers


def _check_inputs(paths: Sequence[Path], out: Path) -> None:
    if not paths:
        raise UserError("no input files")
    seen = set()
    for path in paths:
        if not path.exists() or path.is_dir():
            raise UserError(f"{path}: no such file")
        if path.resolve() in seen:
            raise UserError(f"{path} is given twice, which would put the same rows in training and test")
        if path.resolve().is_relative_to(out.resolve()):
            raise UserError(f"{path} lies inside --out {out}: choose another folder")
        seen.add(path.resolve())


class _Preparation:
    def __init__(
        self, fields: list[Field], settings: PrepareSettings, folder: Path, scratch: Path, report: Report
    ) -> None:
        self._fields = dict(enumerate(fields, 2))  # by cell
        self._settings, self._report = settings, report
        self._folder, self._scratch = folder, scratch
        self._counters = {cell: ValueCounter() for cell, field in self._fields.items() if field.has_vocabulary}
        self._final_ids: dict[int, Codes] = {}

    def read(self, blocks: Iterator[DelimitedBlock], total_bytes: int) -> list[int]:
        """Return the number of each block's first row, and then the number of rows."""
        bounds, done = [0], 0
        for rows, stored_bytes in map_in_threads(self._read_block, enumerate(blocks)):
            bounds.append(bounds[-1] + rows)
            done += stored_bytes
            self._report(Progress("reading", done, total_bytes, f"{bounds[-1]:,} rows"))
        return bounds

    def _read_block(self, numbered: tuple[int, DelimitedBlock]) -> tuple[int, int]:
        number, block = numbered
        raw = block.parse()
        cells = np.zeros((len(self._fields) + 2, raw.num_rows), np.int32)
        for cell, field in self._fields.items():
            column = raw[field.name]
            if field.has_vocabulary:
                cells[cell] = self._counters[cell].code(tokens(field, column))
            else:
                cells[cell] = encode_without_vocabulary(field, column).view(np.int32)
        cells[_LABEL_CELL] = raw[LABEL].to_numpy()
        np.save(self._block_path(number), cells)
        return raw.num_rows, block.source.stored_bytes

    def shuffle(self, bounds: list[int]) -> ShuffleFile:
        *first_rows, total = bounds
        splitter = self._splitter(len(first_rows), total)
        shuffled = ShuffleFile(self._scratch / "shuffled", total, len(self._fields) + 2, BUCKET_ROWS)

        def deal(number: int) -> None:
            cells = np.load(self._block_path(number))
            self._block_path(number).unlink()
            positions = shuffled_positions(first_rows[number], cells.shape[1], total, self._settings.seed)
            cells[_SPLIT_CELL] = splitter(first_rows[number], positions)
            # AutoInt's published protocol counts held-out rows too.
            counted = np.flatnonzero((cells[_SPLIT_CELL] == TRAIN) | (self._settings.protocol == "autoint"))
            for cell, counter in self._counters.items():
                counter.count(cells[cell].take(counted))
            shuffled.put(cells, positions)

        for done, _ in enumerate(map_in_threads(deal, range(len(first_rows))), 1):
            self._report(Progress("shuffling", done, len(first_rows)))
        return shuffled

    def _splitter(self, blocks: int, total: int) -> Splitter:
        if self._settings.split == "random":
            return split_by_ratios(total, self._settings.ratios)
        labels = [np.load(self._block_path(n), mmap_mode="r")[_LABEL_CELL].astype(np.uint8) for n in range(blocks)]
        return split_by_folds(np.concatenate(labels), self._settings.seed)

    def write(self, shuffled: ShuffleFile) -> Schema:
        list(map_in_threads(self._choose_vocabulary, list(self._counters)))
        shards: dict[str, list[Shard]] = {split: [] for split in SPLITS}
        clicks = dict.fromkeys(SPLITS, 0)
        buckets = map_in_threads(lambda bucket: self._write_bucket(shuffled, bucket), range(shuffled.buckets))
        for done, written in enumerate(buckets, 1):
            for split, shard, shard_clicks in written:
                shards[split].append(shard)
                clicks[split] += shard_clicks
            self._report(Progress("writing", done, shuffled.buckets))
        splits = {
            name: Split(clicks=clicks[name], group_rows=GROUP_ROWS, shards=tuple(shards[name])) for name in SPLITS
        }
        return Schema(
            fields=tuple(self._fields.values()), splits=splits, prepared_with=self._settings.model_dump(mode="json")
        )

    def _choose_vocabulary(self, cell: int) -> None:
        vocabulary, self._final_ids[cell] = self._counters.pop(cell).choose(self._settings.min_count)
        crc32 = save_vocabulary(self._folder, self._fields[cell], vocabulary.values)
        self._fields[cell] = self._fields[cell].model_copy(update={"size": vocabulary.size, "vocabulary_crc32": crc32})

    def _write_bucket(self, shuffled: ShuffleFile, bucket: int) -> list[tuple[str, Shard, int]]:
        records, order = shuffled.take(bucket)
        splits, labels = records[order, _SPLIT_CELL], records[order, _LABEL_CELL]
        written = []
        for number, split in enumerate(SPLITS):
            if len(rows := order[splits == number]):
                groups = (
                    self._columns(records.take(rows[at : at + GROUP_ROWS], axis=0))
                    for at in range(0, len(rows), GROUP_ROWS)
                )
                shard = write_shard(self._folder, f"{split}/{bucket:05}.parquet", list(self._fields.values()), groups)
                written.append((split, shard, int(labels[splits == number].sum())))
        return written

    def _columns(self, records: NDArray[np.int32]) -> Columns:
        cells = np.ascontiguousarray(records.T)
        columns: Columns = {LABEL: cells[_LABEL_CELL]}
        for cell, field in self._fields.items():
            if field.has_vocabulary:
                columns[field.name] = self._final_ids[cell].take(cells[cell])
            else:
                columns[field.name] = cells[cell].view(np.int32 if field.has_ids else np.float32)
        return columns

    def _block_path(self, number: int) -> Path:
        return self._scratch / f"{number}.npy"
