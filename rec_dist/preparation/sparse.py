"""libffm's lines of `label field:feature:value ...`, and libsvm's of `label feature:value ...`."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL
from rec_dist.core.storage import Location
from rec_dist.data.entries import as_lists
from rec_dist.preparation.blocks import MAX_COLUMNS, Cells, LineBlock
from rec_dist.preparation.cells import as_numbers
from rec_dist.preparation.spans import WHOLE, Span
from rec_dist.preparation.text import TextBlock, read_text

LIBSVM_COLUMN = "features"
_COLUMN = re.compile(rf"(?:{LIBSVM_COLUMN}|field_(\d+))(:values)?")
_TAB, _LF, _CR, _SPACE, _ZERO, _NINE, _COLON = b"\t\n\r 09:"

Numbers = NDArray[np.int32]


def libffm_column(field: int) -> str:
    return f"field_{field}"


def read_sparse(path: Location, with_fields: bool, columns: int = 0, span: Span = WHOLE) -> Iterator["SparseBlock"]:
    for source in read_text(path, columns, span):
        if b"#" in source.text or b"q" in source.text:  # comments and query ids say nothing about a click
            source = replace(source, text=re.sub(rb"(?m)(?:^[ \t]+)?#[^\r\n]*|(?<=[ \t])qid:\d+", b"", source.text))
        if not source.is_blank:
            yield SparseBlock(source, with_fields)


class _Scan(NamedTuple):
    labels: pa.Array
    pieces: pa.Array  # the text, cut so that entry n has its feature at 4n and its value at 4n + 2
    rows: Numbers  # of each entry
    fields: Numbers


class SparseBlock(LineBlock):
    """Each field is two list columns: its features, and their values."""

    lists_all_names = False
    names = (LABEL,)

    def __init__(self, source: TextBlock, with_fields: bool) -> None:
        super().__init__(source)
        self._with_fields = with_fields

    def has(self, name: str) -> bool:
        return super().has(name) or bool(_COLUMN.fullmatch(name))

    def field_numbers(self) -> set[int]:
        return set(np.flatnonzero(np.bincount(self._scan.fields)).tolist())

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        labels, pieces, rows, fields = self._scan
        by_field = np.argsort(fields.astype(np.uint16), kind="stable")
        bounds = np.cumsum([0, *np.bincount(fields, minlength=MAX_COLUMNS)])
        cells = {LABEL: labels}
        self.convert(cells, LABEL, as_numbers)  # or the lines of a CSV file would score as labels without features
        for name in filter(LABEL.__ne__, names):
            if not (match := _COLUMN.fullmatch(name)) or (field := int(match[1] or 0)) >= MAX_COLUMNS:
                raise self.lacking(name)
            entries = by_field[bounds[field] : bounds[field + 1]]
            lengths = np.bincount(rows[entries], minlength=len(labels))
            cells[name] = as_lists(lengths, pieces.take(4 * entries + (2 if match[2] else 0)))
        return cells

    @cached_property
    def _scan(self) -> _Scan:
        text = np.frombuffer(self.source.text + b"\n", np.uint8)
        label_cuts, cuts, rows, fields, fault = _scan(text, self._with_fields)
        if fault >= 0:
            before = self.source.text[: fault + 1].splitlines()
            word = self.source.text[fault : fault + 40].split()[0].decode(errors="replace")
            form = f"field:feature:value, with a field below {MAX_COLUMNS:,}" if self._with_fields else "feature:value"
            place = self.source.numbering.place(self.source.first_line + len(before) - 1)
            raise UserError(f"{place}, column {len(before[-1].split())}: expected {form}, found {word!r}")
        return _Scan(_cut(text, label_cuts).take(np.arange(0, len(label_cuts) - 1, 2)), _cut(text, cuts), rows, fields)


def _cut(text: NDArray[np.uint8], cuts: Numbers) -> pa.Array:
    return pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(text))


@njit(nogil=True, cache=True, inline="always")
def _after_digits(text: NDArray[np.uint8], at: int) -> int:
    while _ZERO <= text[np.uint64(at)] <= _NINE:
        at += 1
    return at


@njit(nogil=True, cache=True, inline="always")
def _after_word(text: NDArray[np.uint8], at: int) -> int:
    """Words are printable ASCII, and end at a colon too."""
    while _SPACE < text[np.uint64(at)] < 127 and text[np.uint64(at)] != _COLON:
        at += 1
    return at


@njit(nogil=True, cache=True)
def _scan(text: NDArray[np.uint8], with_fields: bool) -> tuple[Numbers, Numbers, Numbers, Numbers, int]:
    """Where labels, features and values start and end, each entry's row and field, and the first fault or -1."""
    most = len(text) // 4 + 1  # the shortest entry is "1:1 "
    label_cuts, cuts = np.empty(len(text) + 1, np.int32), np.empty(4 * most + 1, np.int32)
    rows, fields = np.empty(most, np.int32), np.empty(most, np.int32)
    at, row, entry, fault, in_line = 0, -1, 0, -1, False
    while at < len(text):
        if text[at] in (_LF, _CR):
            at, in_line = at + 1, False
        elif not in_line:
            while text[at] in (_SPACE, _TAB):
                at += 1
            end = _after_word(text, at)
            end = at if text[end] == _COLON else end  # a row without a label
            row, in_line = row + 1, True
            label_cuts[2 * row], label_cuts[2 * row + 1], at = at, end, end
        elif text[at] in (_SPACE, _TAB):
            at += 1
        else:
            fault, field = at, 0
            if with_fields:
                while _ZERO <= text[at] <= _NINE and field < MAX_COLUMNS:
                    at, field = at + 1, 10 * field + text[at] - _ZERO
                if at == fault or text[at] != _COLON or field >= MAX_COLUMNS:
                    break
                at += 1
            colon = _after_digits(text, at)
            if colon == at or text[colon] != _COLON:
                break
            end = _after_word(text, colon + 1)
            if end == colon + 1 or text[end] not in (_SPACE, _TAB, _LF, _CR):
                break
            while text[at] == _ZERO and at + 1 < colon:  # a feature is a number: 007 is 7
                at += 1
            cuts[4 * entry], cuts[4 * entry + 1], cuts[4 * entry + 2], cuts[4 * entry + 3] = at, colon, colon + 1, end
            rows[entry], fields[entry] = row, field
            at, entry, fault = end, entry + 1, -1
    label_cuts[2 * row + 2] = cuts[4 * entry] = len(text)
    return label_cuts[: 2 * row + 3], cuts[: 4 * entry + 1], rows[:entry], fields[:entry], fault
