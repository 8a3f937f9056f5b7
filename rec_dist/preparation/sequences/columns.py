"""Which column of a table holds the user, the item and so on: by a flag, by a usual name, or by its position."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Source
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Block, NameIndex, no_such_column
from rec_dist.preparation.cells import as_present_tokens
from rec_dist.preparation.delimited import read_delimited
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import read_blocks
from rec_dist.preparation.roles import SAMPLE_ROWS
from rec_dist.preparation.sequences.words import is_spaced, read_word_table

_FLAGGED_NAMES = {
    "user": r"(user|customer|visitor|reviewer)(id)?|uid",
    "item": r"(item|product|movie|article)(id)?|iid|(parent)?asin",
    "time": r"(unix|event)?(review)?(time|date|datetime|timestamp)|ts|createdat",
    "session": r"(session|visit)(id)?|sid",
    "category": r".*category(id)?|cate?(id)?",
}
_USUAL_NAMES = _FLAGGED_NAMES | {
    "head": r"(head|subject|source|src)(entity)?(id)?|h",
    "relation": r"(relation|rel|predicate)(type)?(id)?|r",
    "tail": r"(tail|object|target|dst)(entity)?(id)?|t",
    "entity": r"entity(id)?|eid",
}
_TITLE_ROWS = 10
_SELF_DESCRIBING = re.compile(r"(?i)\.(parquet|parq|pq|jsonl?|ndjson)(\.gz)?$")


def has_usual_name(column: str, role: str) -> bool:
    """Whatever its case and punctuation, and the type that RecBole's files add after a colon."""
    return bool(re.fullmatch(_USUAL_NAMES[role], re.sub(r":.*|[\W_]", "", column.casefold())))


class Table:
    """Files with a header. `named` has each role, with its column if the user has named that.

    A name that is `borrowed` was given for another table, and counts only if this one has it too.
    """

    def __init__(self, files: RawFiles, named: Mapping[str, str | None], report: Report, borrowed: str = "") -> None:
        files.refuse_pipes()
        self.files, self._named, self._basis = files, dict(named), "going by the names"
        first = next(self._blocks(None))
        self.place, self.sample = first.header_place, first.sample(SAMPLE_ROWS)
        if (name := named.get(borrowed)) and not _matching(name, self.sample):
            self._named[borrowed] = None
        self.columns = {role: self._find(name) if name else self._infer(role) for role, name in self._named.items()}
        if len(set(self.columns.values())) < len(named):
            raise UserError(f"{self.place}: {' and '.join(named)} must be different columns")
        if inferred := [f"{role} = {self.columns[role]}" for role, name in self._named.items() if not name]:
            report(Message(f"{self.place}: {self._basis}, {', '.join(inferred)}"))

    def blocks(self) -> Iterator[Block]:
        return self._blocks(self.columns.values())

    def ids(self, block: Block) -> list[pa.Array]:
        """Each role's tokens, of which none may be missing."""
        cells = block.read(self.columns.values())
        return [block.convert(cells, column, as_present_tokens) for column in self.columns.values()]

    def _blocks(self, wanted: Collection[str] | None) -> Iterator[Block]:
        return read_blocks(self.files, Source(format="table"), wanted)

    def _find(self, name: str) -> str:
        if not (found := _matching(name, self.sample)):
            raise no_such_column(self.place, name, list(self.sample))
        if len(found) > 1:
            raise UserError(f"{self.place}: several columns are named {name}, in different case")
        return found[0]

    def _infer(self, role: str) -> str:
        if len(found := [column for column in self.sample if has_usual_name(column, role)]) == 1:
            return found[0]
        listed = ", ".join(column[:40] for column in (found or list(self.sample))[:50])
        remedy = f"name it with --{role}" if role in _FLAGGED_NAMES else f"call it {role} in the header"
        raise UserError(f"{self.place}: cannot tell which column is the {role}: {remedy}, among {listed}")


class LooseTable(Table):
    """Text may also be parted by spaces, and lack a header. Its columns are then named 1, 2 and so on."""

    _width = 0  # of text without a header

    def _blocks(self, wanted: Collection[str] | None) -> Iterator[Block]:
        if any(_SELF_DESCRIBING.search(path.name) for path in self.files.paths):
            return super()._blocks(wanted)
        return self.files.blocks(self._read)

    def _read(self, path: Location) -> Iterator[Block]:
        if is_spaced(path):
            return read_word_table(path, self._naming)
        return read_delimited(path, self._naming, skip_empty_rows=True)

    def _naming(self, cells: list[str], place: str) -> tuple[Sequence[str], bool]:
        usual = any(has_usual_name(cell, role) for cell in cells for role in self._named)
        if usual or any(_matching(name, cells) for name in self._named.values() if name and not name.isdigit()):
            return cells, True
        self._width, self._basis = len(cells), "without a header, going by the columns' order"
        return _numbers(len(cells)), False

    def _infer(self, role: str) -> str:
        if not self._width:
            return super()._infer(role)
        self._refuse_unknown_header()
        free = [column for column in _numbers(self._width) if column not in self._named.values()]
        if len(free) != len(roles := [role for role, name in self._named.items() if not name]):
            numbers = ", or give their numbers, as in --user 1 --item 2" * ("user" in self._named)
            raise UserError(
                f"{self.place}: expected the columns {', '.join(self._named)}, but found {self._width} and no known "
                f"header: add one that names them{numbers}"
            )
        return free[roles.index(role)]

    def _refuse_unknown_header(self) -> None:
        """That is a known one below a title, or a word above a column whose ids all have digits."""
        for row in zip(*(cells[:_TITLE_ROWS].to_pylist() for cells in self.sample.values()), strict=True):
            if all(any(has_usual_name(cell, role) for cell in row) for role in self._named):
                raise UserError(f"{self.place}: the header must come first: remove the lines above {', '.join(row)}")
        for column, cells in self.sample.items():
            digits = np.asarray(pc.match_substring_regex(cells, r"\d"))
            if len(cells) > 2 and not digits[0] and digits[min(_TITLE_ROWS, len(cells) // 3) :].all():
                raise UserError(
                    f"{self.place}, column {column}: {cells[0].as_py()[:40]!r} looks like a title or an unknown "
                    f"header: start the file with the names {', '.join(self._named)}"
                )


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _matching(name: str, columns: Collection[str]) -> list[str]:
    """RecBole's `timestamp:float` also goes by `timestamp`."""
    return NameIndex(columns).matching(name) or [column for column in columns if column.partition(":")[0] == name]
