"""What each column of a table is: as the user names it, or as its first rows suggest."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Source
from rec_dist.preparation.blocks import NameIndex, check_column_count, no_such_column
from rec_dist.preparation.cells import MISSING_NUMBERS, BadCellError, as_text, is_list, list_lengths, unbracketed
from rec_dist.preparation.dates import LOOKS_LIKE_A_DATE
from rec_dist.preparation.files import RawFiles, partitions
from rec_dist.preparation.parsing import read_blocks
from rec_dist.preparation.settings import TableSettings

SAMPLE_ROWS = 10_000
_SAMPLE_CELLS = 1 << 23
_ROLES = ("categorical", "numeric", "multi", "dates", "ignore")
_ROW_NUMBERS = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # as pandas names them
# Numbers with commas count too, so that they are read or refused as numbers and not taken for words.
_NUMBER = r"^[+-]?((\d+|\d{1,3}(,\d{3})+)[.,]?\d*|\d{1,3}(\.\d{3})+,\d+|\.\d+|(?i:inf|infinity))([eE][+-]?\d+)?$"
_FRACTION = r"[.,]\d*[1-9]\d*$|\d[eE]-\d+$"
_BRACKETED = r"(?s)^\[.*\]$"
# Such as $3.90 or (12.5). Taken for a quantity, it is refused by name and not quietly turned into an id.
_AMOUNT = r"^[^\pL\d.]{0,3}[\d\pZ]+[.,]\d+[^\pL\d.]{0,3}$|^[+-]?\d*[.,]\d+\pZ\pL{1,3}$"


def is_row_numbers(column: str) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(column))


class Role(NamedTuple):
    name: str
    reason: str | None = None  # why it was inferred


@dataclass
class ColumnSample:
    """A column's first values as text, so that what follows from them does not depend on the format."""

    values: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))  # distinct, and not missing
    list_lengths: set[int] = field(default_factory=set)
    readable: bool = True

    def add(self, cells: pa.Array) -> None:
        if is_list(cells):
            self.list_lengths |= set(list_lengths(cells).tolist())
            cells = cells.flatten()
        try:
            text = pa.concat_arrays([self.values, pc.ascii_trim(as_text(cells), " ")]).unique()
            self.values = text.filter(pc.invert(pc.is_in(text, pa.array(MISSING_NUMBERS))))
        except BadCellError:
            self.readable = False

    def any(self, pattern: str) -> bool:
        return self._share(pattern) > 0

    def all(self, pattern: str) -> bool:
        return self._share(pattern) == 1

    def _share(self, pattern: str) -> float:
        return float(pc.match_substring_regex(self.values, pattern).true_count / max(1, len(self.values)))

    @property
    def is_numbers(self) -> bool:
        return self.all(_NUMBER)

    @property
    def arrays(self) -> "ColumnSample":
        """The same, with any text in brackets taken for arrays."""
        if self.list_lengths or not self.all(_BRACKETED):
            return self
        sample = ColumnSample()
        sample.add(unbracketed(self.values))
        return sample

    def infer(self, separator: str | None) -> Role:
        if not self.readable:
            return Role("ignore", "nested or binary")
        if (arrays := self.arrays).list_lengths:
            is_array = arrays.is_numbers and arrays.any(_FRACTION)
            return Role("numeric", "arrays with fractions") if is_array else Role("multi", "lists")
        if self._share(LOOKS_LIKE_A_DATE) > 0.5:
            return Role("dates", "used as an hour and a weekday")
        if self.any(re.escape(separator) if separator else r"[|^]"):
            return Role("multi", "text with a separator")
        if not self.is_numbers and not (self.any(_AMOUNT) and self._share(f"{_NUMBER}|{_AMOUNT}") > 0.5):
            return Role("categorical", "text" if len(self.values) else "empty so far")
        if self.any(_FRACTION) or not self.is_numbers:
            return Role("numeric", "numbers with fractions; name any ids with --categorical")
        return Role("categorical", "whole numbers, taken for ids; name any quantities with --numeric")


class Survey:
    """The first rows of a table, however many files they lie in."""

    def __init__(self, files: RawFiles, label: str | None = None) -> None:
        files.refuse_pipes()
        self.columns: dict[str, ColumnSample] = {}
        rows, self.place = 0, ""
        for block in read_blocks(files, Source(format="table"), None):
            if label and not block.has(label):
                raise UserError(f"{block.lacking(label)}. A header must name them, and --label the one to predict")
            self.place = self.place or block.header_place
            limit = min(SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(block.names)))
            sample = block.sample(max(0, limit - rows))
            for name, cells in sample.items():
                self.columns.setdefault(name, ColumnSample()).add(cells)
            check_column_count(len(self.columns), block.header_place)
            if (rows := rows + max(map(len, sample.values()), default=limit)) >= limit:
                break
        self._index = NameIndex(self.columns)
        folders = [partitions(path) for path in files.paths]
        self._constant = {name for name, value in folders[0].items() if all(f.get(name) == value for f in folders)}
        self._constant -= set(block.names)

    def has(self, name: str) -> bool:
        return bool(self._index.matching(name))

    def find(self, name: str) -> str:
        """The column's name as the file spells it."""
        match self._index.matching(name):
            case [found]:
                return found
            case []:
                raise no_such_column(self.place, name, list(self.columns))
        raise UserError(f"{self.place}: several columns are named {name}, in different case")

    def roles(self, settings: TableSettings, targets: list[str], usual: Mapping[str, str]) -> dict[str, Role]:
        """Each column's role, in the file's order. `targets` are the label and weight, `usual` a format's roles."""
        named: dict[str, str] = {}
        for column, role in self._named(settings):
            if column in targets or named.setdefault(column, role) != role:
                other = named.get(column, "the label or weight")
                raise UserError(f"column {column} cannot be both {other} and --{role}")
        patterned = dict(reversed(list(self._patterned(settings))))
        roles = {}
        for column, sample in self.columns.items():
            if column in named:
                roles[column] = Role(named[column])
            elif column in targets:
                continue
            elif is_row_numbers(column):
                roles[column] = Role("ignore", "row numbers")
            elif column in self._constant:
                roles[column] = Role("ignore", "a folder that all files are in")
            elif column in patterned:
                roles[column] = Role(patterned[column])
            elif usual:
                roles[column] = Role(usual.get(column.casefold(), usual["*"]))
            else:
                roles[column] = sample.infer(settings.separator)
        return roles

    def histories(self, settings: TableSettings) -> dict[str, str | None]:
        """Each history's column, and that of its candidate if the setting names it."""
        pairs = ((word, "") if self.has(word) else word.partition("=")[::2] for word in settings.history)
        return {self.find(column): self.find(candidate) if candidate else None for column, candidate in pairs}

    def _named(self, settings: TableSettings) -> Iterator[tuple[str, str]]:
        for role in _ROLES:
            yield from ((self.find(name), role) for name in getattr(settings, role) if not self._matches(name))
        yield from ((column, "history") for column in self.histories(settings))

    def _patterned(self, settings: TableSettings) -> Iterator[tuple[str, str]]:
        """The longest pattern first, so that * takes only what is left."""
        patterns = sorted(
            ((name, role) for role in _ROLES for name in getattr(settings, role)), key=lambda p: -len(p[0])
        )
        return ((column, role) for pattern, role in patterns for column in self._matches(pattern))

    def _matches(self, pattern: str) -> list[str]:
        if pattern in self.columns or "*" not in pattern:
            return []
        return [column for column in self.columns if fnmatchcase(column.casefold(), pattern.strip().casefold())]
