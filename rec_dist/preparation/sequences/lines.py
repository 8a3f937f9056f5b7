"""Lines of `user item item ...`, oldest first."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.preparation.blocks import Cells, LineBlock
from rec_dist.preparation.cells import as_text, as_tokens, list_lengths, refuse
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import KeyIndex, keys_of
from rec_dist.preparation.sequences.log import Interactions, Log
from rec_dist.preparation.sequences.settings import LineSettings
from rec_dist.preparation.sequences.tables import has_usual_name
from rec_dist.preparation.text import read_text

_REPEATED = "user {} has a line already; a row for each interaction needs `prepare interactions`"


class WholeLines(LineBlock):
    """One column, for lines that have no fixed number of delimiters."""

    names = ("1",)

    def text(self) -> pa.Array:
        return pc.utf8_trim_whitespace(self.convert(self.read(self.names), "1", as_text))

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        return {"1": pa.array([line for _, line in self.source.lines()], pa.binary())}


def read_lines(path: Path) -> Iterator[WholeLines]:
    return map(WholeLines, read_text(path))


def read_sequences(files: RawFiles, settings: LineSettings, report: Report) -> Log:
    seen = KeyIndex()

    def blocks() -> Iterator[WholeLines]:
        for block in files.blocks(read_lines):
            block.convert({"1": _words(block)[0]}, "1", refuse_repeats, seen, _REPEATED)
            yield block

    log = Log(files, blocks(), _interactions, report)
    if not len(log.items):
        raise UserError(f"{files.paths[0]}, line 1, column 2: expected a user and then items, but no line has an item")
    return log


def _interactions(block: WholeLines) -> Interactions:
    users, items = _words(block)
    users = users.take(np.repeat(np.arange(len(users)), list_lengths(items)))
    return Interactions(users, as_tokens(items.flatten()), np.zeros(len(users)))


def _words(block: WholeLines) -> tuple[pa.Array, pa.Array]:
    """Each line's user, and the list of its items."""
    lines = block.text()
    words = pc.utf8_split_whitespace(lines)
    if (row := pc.index(pc.match_substring_regex(lines, r'[,;|"\[\x00]'), True).as_py()) >= 0:
        column, word = next((n, w) for n, w in enumerate(words[row].as_py(), 1) if set(w) & set(',;|"[\0'))
        raise UserError(f"{block.place(row)}, column {column}: expected ids parted by spaces, found {word[:40]!r}")
    users = as_tokens(pc.list_element(words, 0))
    if block.source.first_line == 1 and has_usual_name(users[0].as_py(), "user"):
        raise UserError(f"{block.place(0)}, column 1: these lines take no header; a table needs `prepare interactions`")
    return users, pc.list_slice(words, 1)


def refuse_repeats(ids: pa.Array, seen: KeyIndex, reason: str) -> None:
    repeated = np.asarray(pc.binary_length(ids)) > 0
    repeated[seen.add(keys_of(ids))[1]] = False
    refuse(repeated, ids, reason)
