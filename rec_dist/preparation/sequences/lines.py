"""Lines of `user item item ...`, oldest first."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.preparation.cells import as_present_tokens, as_tokens, list_lengths, refuse
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import KeyIndex, keys_of
from rec_dist.preparation.sequences.columns import has_usual_name
from rec_dist.preparation.sequences.log import Interactions, Log
from rec_dist.preparation.sequences.settings import LineSettings
from rec_dist.preparation.sequences.words import WordLines, read_word_lines

_FOREIGN_MARKS = ',;|"[\0'  # of other ways to write a list
_REPEATED = "user {} has a line already; a row for each interaction needs `prepare interactions`"


def read_sequences(files: RawFiles, settings: LineSettings, report: Report) -> Log:
    seen = KeyIndex()
    blocks = (_checked(block, seen) for block in files.blocks(read_word_lines))
    log = Log(files, blocks, lambda block: listed_interactions(block.convert_words(as_present_tokens)), report)
    if not len(log.items):
        raise UserError(f"{files.paths[0]}, line 1, column 2: expected a user and then items, but no line has an item")
    return log


def listed_interactions(lines: pa.Array) -> Interactions:
    """Each line is a list of tokens: a user, and then items."""
    items = pc.list_slice(lines, 1)
    users = pc.list_element(lines, 0).take(np.repeat(np.arange(len(lines)), list_lengths(items)))
    return Interactions(users, items.flatten(), np.zeros(len(users)))


def _checked(block: WordLines, seen: KeyIndex) -> WordLines:
    if any(mark in block.source.text for mark in _FOREIGN_MARKS.encode()):
        block.convert_words(_refuse_marks)
    users = block.convert({"1": pc.list_element(block.words, 0)}, "1", as_tokens)
    if block.source.first_line == 1 and has_usual_name(users[0].as_py(), "user"):
        raise UserError(f"{block.place(0)}, column 1: these lines take no header; a table is for `interactions`")
    block.convert({"1": users}, "1", refuse_repeats, seen, _REPEATED)
    return block


def _refuse_marks(words: pa.Array) -> pa.Array:
    refuse(pc.match_substring_regex(words, f"[{_FOREIGN_MARKS}]"), words, "expected ids parted by spaces, found {}")
    return words


def refuse_repeats(ids: pa.Array, seen: KeyIndex, reason: str) -> None:
    repeated = np.asarray(pc.binary_length(ids)) > 0
    repeated[seen.add(keys_of(ids))[1]] = False
    refuse(repeated, ids, reason)
