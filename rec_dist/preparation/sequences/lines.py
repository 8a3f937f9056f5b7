"""Lines of `user item item ...`, oldest first."""

from collections.abc import Collection, Iterator
from functools import cached_property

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

_FOREIGN_MARKS = ',;|"[\0'  # of other ways to write a list
_REPEATED = "user {} has a line already; a row for each interaction needs `prepare interactions`"


class SplitLines(LineBlock):
    """Two columns, which a subclass parts by a rule of its own."""

    names = ("1", "2")

    def text(self) -> pa.Array:
        lines = {"1": pa.array([line for _, line in self.source.lines()], pa.binary())}
        return pc.utf8_trim_whitespace(self.convert(lines, "1", as_text))


class _Sequences(SplitLines):
    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        return self._cells

    @cached_property
    def _cells(self) -> Cells:
        """Each line's user, and the list of its items."""
        lines = self.text()
        words = pc.utf8_split_whitespace(lines)
        if (row := pc.index(pc.match_substring_regex(lines, f"[{_FOREIGN_MARKS}]"), True).as_py()) >= 0:
            column, word = next((n, w) for n, w in enumerate(words[row].as_py(), 1) if set(w) & set(_FOREIGN_MARKS))
            raise UserError(f"{self.place(row)}, column {column}: expected ids parted by spaces, found {word[:40]!r}")
        users = as_tokens(pc.list_element(words, 0))
        if self.source.first_line == 1 and has_usual_name(users[0].as_py(), "user"):
            raise UserError(f"{self.place(0)}, column 1: these lines take no header; a table is for `interactions`")
        return {"1": users, "2": pc.list_slice(words, 1)}


def read_sequences(files: RawFiles, settings: LineSettings, report: Report) -> Log:
    seen = KeyIndex()

    def blocks() -> Iterator[_Sequences]:
        for block in files.blocks(lambda path: map(_Sequences, read_text(path))):
            block.convert(block.read(block.names), "1", refuse_repeats, seen, _REPEATED)
            yield block

    log = Log(files, blocks(), _interactions, report)
    if not len(log.items):
        raise UserError(f"{files.paths[0]}, line 1, column 2: expected a user and then items, but no line has an item")
    return log


def _interactions(block: _Sequences) -> Interactions:
    users, items = block.read(block.names).values()
    users = users.take(np.repeat(np.arange(len(users)), list_lengths(items)))
    return Interactions(users, as_tokens(items.flatten()), np.zeros(len(users)))


def refuse_repeats(ids: pa.Array, seen: KeyIndex, reason: str) -> None:
    repeated = np.asarray(pc.binary_length(ids)) > 0
    repeated[seen.add(keys_of(ids))[1]] = False
    refuse(repeated, ids, reason)
