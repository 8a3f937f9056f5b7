"""Lines that each hold a JSON object or a Python dict, of which a few short values are wanted among much text.

A scan finds where those values are, and checks that quotes and brackets close. Nothing else on a line is parsed.
"""

import ast
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.preparation.blocks import Cells, LineBlock
from rec_dist.preparation.cells import BadCellError, as_text
from rec_dist.preparation.text import TextBlock

_LF, _CR, _SPACE, _QUOTE, _APOSTROPHE, _BACKSLASH, _COLON, _COMMA = b"\n\r \"'\\:,"
_OPEN_DICT, _CLOSE_DICT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_JSON = json.JSONDecoder(parse_float=str)

Bytes = NDArray[np.uint8]


class RecordBlock(LineBlock):
    """Its cells are the values as they are spelled, and empty where a line lacks the key."""

    lists_all_names = False

    def __init__(self, source: TextBlock, names: list[str]) -> None:
        super().__init__(source)
        self.names = names

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        text, keys = np.frombuffer(self.source.text, np.uint8), [name.encode() for name in names]
        spans, fault = _scan(text, np.frombuffer(b"".join(keys), np.uint8), np.cumsum([0, *map(len, keys)]))
        if fault >= 0:
            before = (self.source.text[:fault] + b".").splitlines()
            place = f"{self.path}, line {self.source.first_line + len(before) - 1}, column {len(before[-1])}"
            raise UserError(f"{place}: expected one whole JSON object or Python dict on each line")
        return {name: _pieces(self.source.text, spans[:, key]) for key, name in enumerate(names)}


class PlainRecordBlock(RecordBlock):
    """Its values are strings and numbers, and its cells their text, as in a CSV."""

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        spelled = super()._read(names, numeric)
        return {name: self.convert(spelled, name, as_plain_values) for name in spelled}


def as_plain_values(cells: pa.Array) -> pa.Array:
    """Spelled strings and numbers as text."""
    text = as_text(cells)
    if pc.all(pc.match_substring_regex(text, r"""^("[^\\"']*"|'[^\\"']*'|[\d.]*)$""")).as_py():
        return pc.ascii_trim(text, "\"'")
    return convert_values(text, _plain)


def convert_values(cells: pa.Array, convert: Callable[[Any], str]) -> pa.Array:
    """Parse each distinct spelling once. `convert` raises a ValueError that says what it expected."""
    encoded, converted = as_text(cells).dictionary_encode(), []
    for number, spelled in enumerate(encoded.dictionary.to_pylist()):
        try:
            converted.append(convert(_value(spelled)).encode(errors="replace"))  # JSON can spell half a character
        except ValueError as error:
            row = pc.index(encoded.indices, number).as_py()
            raise BadCellError(row, f"expected {error}, found {{}}", pa.scalar(spelled)) from None
    return pa.array(converted, pa.string()).take(encoded.indices)


def _plain(value: Any) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError("text or a number")
    return "" if value is None else str(value)


def _value(spelled: str) -> Any:
    # Most literals are JSON but for their quotes, and JSON is far quicker to parse.
    as_json = spelled if '"' in spelled or "\\" in spelled else spelled.replace("'", '"')
    with suppress(ValueError, RecursionError):
        return _JSON.decode(as_json or "null")
    try:
        return ast.literal_eval(spelled)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("JSON or a Python literal") from None


def _pieces(text: bytes, spans: NDArray[np.int32]) -> pa.Array:
    cuts = np.append(spans.ravel(), np.int32(len(text)))
    pieces = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(text)])
    return pieces.take(np.arange(0, len(pieces), 2))


@njit(nogil=True, cache=True, inline="always")
def _string_end(text: Bytes, at: int) -> int:
    """Where the string that opens `at` closes, or else where its line ends."""
    quote, at = text[at], at + 1
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte == quote or byte in (_LF, _CR):
            break
        at += 2 if byte == _BACKSLASH and at + 1 < len(text) and text[at + 1] >= _SPACE else 1
    return at


@njit(nogil=True, cache=True, inline="always")
def _which_key(text: Bytes, start: int, stop: int, keys: Bytes, bounds: NDArray[np.int64]) -> int:
    for key in range(len(bounds) - 1):
        if bounds[key + 1] - bounds[key] == stop - start:
            same = 0
            while start + same < stop and text[start + same] == keys[bounds[key] + same]:
                same += 1
            if start + same == stop:
                return key
    return -1


@njit(nogil=True, cache=True)
def _scan(text: Bytes, keys: Bytes, bounds: NDArray[np.int64]) -> tuple[NDArray[np.int32], int]:
    """Where each key's value starts and stops on each line, as [lines, keys, 2], and the first fault or -1."""
    spans = np.empty((len(text) // 2 + 1, len(bounds) - 1, 2), np.int32)  # only the pages in use take memory
    at, rows = 0, 0
    while at < len(text):
        if text[at] == _LF or text[at] == _CR:
            at += 1
            continue
        spans[rows] = at
        depth, key, closed, string_start, string_stop, value_start, last = 0, -1, False, 0, 0, -1, at
        while at < len(text) and text[at] != _LF and text[at] != _CR:
            byte = text[at]
            if byte > _SPACE:
                if closed or (depth == 0 and byte != _OPEN_DICT):
                    return spans, at
                if value_start < 0:
                    value_start = at
                if byte in (_QUOTE, _APOSTROPHE):
                    string_start, string_stop = at + 1, _string_end(text, at)
                    if string_stop == len(text) or text[string_stop] != byte:
                        return spans, at
                    at = string_stop
                elif depth == 1 and byte == _COLON:
                    key, value_start = _which_key(text, string_start, string_stop, keys, bounds), -1
                elif depth == 1 and (byte in (_COMMA, _CLOSE_DICT)):
                    if key >= 0:
                        spans[rows, key, 0], spans[rows, key, 1] = value_start, max(value_start, last + 1)
                    key, closed = -1, byte == _CLOSE_DICT
                else:
                    depth += (byte in (_OPEN_DICT, _OPEN_LIST)) - (byte in (_CLOSE_DICT, _CLOSE_LIST))
                last = at
            at += 1
        if not closed:
            return spans, at
        rows += 1
    return spans[:rows], -1
