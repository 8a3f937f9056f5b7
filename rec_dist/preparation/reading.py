"""The first pass over a click log: whoever has a file cuts it into blocks, and all ranks parse them in turn."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.schema import FINGERPRINT, LABEL, ROW, SPLITS, TIME
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.crews import Crew
from rec_dist.preparation.days import day_of
from rec_dist.preparation.files import RawFiles, absolute
from rec_dist.preparation.fingerprints import fingerprints, raw_keys, with_labels
from rec_dist.preparation.fitting import FieldFitter
from rec_dist.preparation.formats import Plan
from rec_dist.preparation.packing import Packing
from rec_dist.preparation.parsing import Parser, still_lacking
from rec_dist.preparation.pieces import Pieces
from rec_dist.preparation.spans import WHOLE, Span
from rec_dist.preparation.text import is_gzipped
from rec_dist.preparation.threads import MAX_THREADS, map_in_threads

SPAN_BYTES = 64 << 20


class _File(NamedTuple):
    """Or a part of one."""

    number: int  # in the order of all inputs
    origin: int
    path: Location
    span: Span
    day: int


class _SetAside(NamedTuple):
    file: _File
    block: int
    rank: int
    path: Path
    rows: int
    words: int
    stored_bytes: int
    negative_label: int | None
    lacking: Mapping[str, UserError]  # the columns that its reader has yet to meet in files of this origin


class Reader:
    """One rank's. It sets blocks aside on its own disk, as provisional codes and numbers."""

    def __init__(
        self,
        rank: int,
        scratch: Path,
        plan: Plan,
        packing: Packing,
        fitter: FieldFitter,
        ids: Mapping[str, ValueCounter],
    ) -> None:
        self._rank, self._scratch, self._plan, self._packing = rank, scratch, plan, packing
        self._fitter, self._ids = fitter, ids
        self._parser = Parser(plan.source, plan.fields, True, timed=True, id_columns=[*plan.id_columns.values()])

    def unreachable(self, paths: Sequence[Location]) -> list[Location]:
        return [path for path in paths if isinstance(path, Path) and not path.exists()]

    def read(self, files: Sequence[_File], readers: Sequence["Reader"], threads: int) -> Iterator[_SetAside]:
        def blocks() -> Iterator[tuple[_File, Block, Mapping[str, UserError]]]:
            unmet = [self._parser.wanted] * len(SPLITS)
            for file in files:
                for block in self._parser.blocks_in(file.path, file.span):
                    lacking = still_lacking(block, unmet[file.origin])
                    unmet[file.origin] = list(lacking)
                    yield file, block, lacking

        def hand_over(numbered: tuple[int, tuple[_File, Block, Mapping[str, UserError]]]) -> _SetAside:
            number, (file, block, lacking) = numbered
            return (
                readers[(self._rank + number) % len(readers)].set_aside(file, number, block)._replace(lacking=lacking)
            )

        yield from map_in_threads(hand_over, enumerate(blocks()), threads)

    def set_aside(self, file: _File, number: int, block: Block) -> _SetAside:
        rows, source = self._parser.parse(block), self._plan.source
        keys = raw_keys(rows, source)
        columns = self._fitter.provisional(rows.features, keys) | rows.targets
        columns |= {name: self._ids[name].code(rows.ids[raw]) for name, raw in self._plan.id_columns.items()}
        columns[FINGERPRINT] = with_labels(fingerprints([*keys.values()]), columns[LABEL])
        columns[ROW] = np.zeros(len(rows), np.int64)  # `Pieces` fills this in, and any times by row
        if source.timed:
            columns[TIME] = np.full(len(rows), float(file.day)) if rows.times is None else rows.times
        packed, path = self._packing.pack(columns), self._scratch / f"{file.number}-{number}.block"
        packed.save(path)
        words, negative = packed.cells.size + packed.entries.size, self._parser.negative_labels.get(block.path)
        return _SetAside(file, number, self._rank, path, len(rows), words, block.stored_bytes, negative, {})


def read_files(
    inputs: Sequence[RawFiles], out: Location, crew: Crew, readers: Sequence[Reader], pieces: Pieces, report: Report
) -> None:
    """Fill `pieces`, in the order of the rows."""
    whole = [(origin, path) for origin, files in enumerate(inputs) for path in files.paths]
    paths = [(origin, path, span) for origin, path in whole for span in _spans(path, -(-len(readers) // len(whole)))]
    files = [
        _File(number, origin, absolute(path) if crew.elsewhere else path, span, day_of(path) or 0)
        for number, (origin, path, span) in enumerate(paths)
    ]
    shares = [files[rank :: len(readers)] for rank in range(len(readers))]
    for reader, share in zip(readers, shares, strict=True):
        for path in reader.unreachable([out, *(file.path for file in share)]):
            name = "the folder of --out" if path == out else path
            raise UserError(f"a worker's node does not have {name}: use s3:// or a file system that all nodes share")
    threads = min(MAX_THREADS, crew.threads * -(-len(readers) // len(files)))  # few files must still keep all busy
    parts, done, rows, total = [], 0, 0, sum(files.stored_bytes for files in inputs)
    for part in crew.merged(
        [reader.read(share, readers, threads) for reader, share in zip(readers, shares, strict=True)]
    ):
        parts.append(part)
        done, rows = done + part.stored_bytes, rows + part.rows
        report(Progress("reading", done, total, f"{rows:,} rows"))
    parts.sort(key=lambda part: (part.file.number, part.block))
    for origin, raw in enumerate(inputs):
        own = [part for part in parts if part.file.origin == origin]
        raw.check_rows({paths[part.file.number][1] for part in own})
        _check_together(own)
    for part in parts:
        pieces.add(part.rank, part.path, part.file.origin, part.rows, part.words)


def _spans(path: Location, most: int) -> list[Span]:
    if most == 1 or is_gzipped(path):
        return [WHOLE]
    size = path.stat().st_size
    count = max(1, min(most, size // SPAN_BYTES))
    return list(starmap(Span, pairwise([*(size * n // count for n in range(count)), WHOLE.stop])))


def _check_together(parts: Sequence[_SetAside]) -> None:
    """For the faults that no one rank can see."""
    for column, error in parts[-1].lacking.items() if parts else ():
        if all(column in part.lacking for part in parts):
            raise error
    negatives: dict[Location, int] = {}
    for part in parts:
        if (
            part.negative_label is not None
            and negatives.setdefault(part.file.path, part.negative_label) != part.negative_label
        ):
            raise UserError(f"{part.file.path}: found the labels 0 and -1, but labels are 0/1 or -1/1, not both")
