"""Stretches of a file that can be read apart. Spans that meet end to end hold each of its rows once."""

import re
import sys
from typing import NamedTuple

import pyarrow as pa

_WINDOW_BYTES = 1 << 16
_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_QUOTED_TEXT = re.compile(rb'(?:[^"]++|"")*+')
_AFTER_VALUE = b"\t,;|\r\n"


class Span(NamedTuple):
    """In stored bytes. Each reader moves both ends to where its rows part."""

    start: int = 0
    stop: int = sys.maxsize


WHOLE = Span()


def row_start(file: pa.NativeFile, position: int, longest_row: int) -> int:
    """The start of a line after `position` that cannot lie inside a quoted value, or else the file's end.

    Inside a value, the next quote that is not doubled would close it: within `longest_row`, and before a delimiter.
    """
    if not position:
        return 0
    base, text, at = max(position, _WINDOW_BYTES), b"", 0  # the first span keeps the header
    while base + len(text) < file.size():
        base, text, at = base + at, text[at:], 0
        text += file.read_at(max(_WINDOW_BYTES, len(text)), base + len(text))
        while line := _LINE_END.search(text, at):
            quote = _QUOTED_TEXT.match(text, line.end()).end()  # type: ignore[union-attr]
            if quote - line.end() > longest_row:
                return base + line.end()
            if quote + 1 >= len(text):
                if quote == len(text) == file.size() - base:
                    return base + line.end()
                break
            if text[quote + 1] not in _AFTER_VALUE:
                return base + line.end()
            at = quote
        if not line and len(text) - at > 2 * longest_row:
            break  # the reader of the span before will name this line
    return int(file.size())
