"""Raw files, divided among the ranks by their bytes. A rank's rows all come before those of the next rank."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import GROUP, WEIGHT
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns, blank_row, in_slices
from rec_dist.engine.network import SCORING_BATCH_SIZE
from rec_dist.engine.runs import Run
from rec_dist.engine.together import together
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.encoding import Encoder
from rec_dist.preparation.files import RawFiles, absolute
from rec_dist.preparation.parsing import Parser
from rec_dist.preparation.raw_encoding import unseen_ids
from rec_dist.preparation.spans import Span
from rec_dist.preparation.threads import map_in_threads
from rec_dist.serving.predictions import Unseen


@dataclass(frozen=True)
class RawRows:
    title: str  # as the user wrote it
    files: RawFiles
    sizes: tuple[int, ...]  # found once, so that all ranks cut alike

    @classmethod
    def find(cls, names: Sequence[Location], workers: int, on_cluster: bool = False) -> Self:
        """Workers that Ray starts have another working directory."""
        files = RawFiles.find([absolute(name) for name in names] if workers > 1 or on_cluster else names)
        if workers > 1:
            files.refuse_pipes("so workers cannot share it: save it first, or pass --workers 1")
        return cls(
            ", ".join(map(str, names)), files, tuple(map_in_threads(lambda path: path.stat().st_size, files.paths))
        )

    def __str__(self) -> str:
        return self.title

    def own_blocks(self, parser: Parser, ranks: Ranks, keep: Sequence[str] = ()) -> Iterator[Block]:
        total = sum(self.sizes)
        start = total * ranks.rank // ranks.size
        stop = total * (ranks.rank + 1) // ranks.size if ranks.rank + 1 < ranks.size else sys.maxsize
        for path, size, first in zip(self.files.paths, self.sizes, accumulate(self.sizes, initial=0), strict=False):
            if start < first + max(size, 1) and first < stop:
                if ranks.size > 1 and (found := path.stat().st_size) != size:
                    raise UserError(f"{path} has {found:,} bytes on worker {ranks.rank}, but had {size:,} at the start")
                span = Span(max(0, start - first), sys.maxsize if first + size <= stop else stop - first)
                yield from parser.blocks_in(path, span, keep)


class Share(NamedTuple):
    """One rank's part in a round. All ranks have as many batches, as all take part in each look-up."""

    block: Block | None
    rows: int
    batches: list[Columns]  # any beyond the block's rows have weight 0


class RawReader:
    """One rank's rows as batches, which also hold the raw values of the columns `tokens`."""

    def __init__(
        self, run: Run, raw: RawRows, ranks: Ranks, labelled: bool, keep: Sequence[str] = (), tokens: Sequence[str] = ()
    ) -> None:
        schema, self._raw, self._ranks, self._tokens = run.schema, raw, ranks, tokens
        self._parser = Parser(schema.source, schema.fields, labelled, id_columns=tokens)
        self._encode = Encoder(run.folder, schema.fields)
        self._blocks = raw.own_blocks(self._parser, ranks, keep)
        self._filler = blank_row(schema) | {WEIGHT: np.zeros(1, np.float32)}
        self._filler |= {GROUP: np.zeros(1, np.int64)} if schema.source.group else {}
        self._filler |= {token_column(name): pa.array([""], pa.large_string()) for name in tokens}
        self._unmet = [*self._parser.wanted, *keep]  # JSON may leave a key out of a row, but not out of all
        self._last_block: Block | None = None
        self._filled: set[str] = set()
        self._share, self._fields = Share(None, 0, []), schema.fields
        self._unseen: Counter[str] = Counter()

    def unseen(self) -> Unseen:
        """Among the rows that all ranks have read."""
        return dict(sum(map(Counter, together(self._ranks, lambda: self._unseen)), Counter[str]()))

    def rounds(self, report: Report) -> Iterator[Share]:
        """In each, every rank that has a block left reads one. A fault on any rank stops them all."""
        done = 0
        while True:
            counts, sizes = zip(*together(self._ranks, self._read), strict=True)
            if not any(counts):
                break
            batches = self._share.batches
            yield self._share._replace(batches=batches + [self._filler] * (max(counts) - len(batches)))
            done += sum(sizes)
            report(Progress("scoring", done, sum(self._raw.sizes)))
        self._check_whole()

    def _read(self) -> tuple[int, int]:
        """Take the next block, and return its batches' number and its stored bytes."""
        self._share = Share(None, 0, [])
        if not (block := next(self._blocks, None)):
            return 0, 0
        self._unmet, self._last_block = [column for column in self._unmet if not block.has(column)], block
        self._filled.add(str(block.path))
        rows = self._parser.parse(block)
        columns = self._encode(rows.features) | rows.targets
        self._unseen += unseen_ids(self._fields, columns)
        columns |= {token_column(name): rows.ids[name].cast(pa.large_string()) for name in self._tokens}
        batches = list(in_slices(columns, SCORING_BATCH_SIZE))
        self._share = Share(block, len(rows), batches)
        return len(batches), block.stored_bytes

    def _check_whole(self) -> None:
        files, filled = self._raw.files, set(chain(*together(self._ranks, lambda: list(self._filled))))
        files.check_rows({path for path in files.paths if str(path) in filled})
        unmet = together(self._ranks, lambda: self._unmet)
        self._unmet = [column for column in self._unmet if all(column in own for own in unmet)]
        together(self._ranks, self._refuse_unmet)

    def _refuse_unmet(self) -> None:
        if self._unmet and self._last_block:
            raise self._last_block.lacking(self._unmet[0])


def token_column(column: str) -> str:
    return f"__tokens__{column}"
