"""A text file, plain or compressed, in blocks of whole lines that can be parsed side by side."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.storage import Location, open_input
from rec_dist.preparation.spans import WHOLE, Span, row_start

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Numbering:
    """Lines are numbered from where reading began. Those before it are counted only to name a fault."""

    path: Location
    start: int = 0

    def place(self, line: int) -> str:
        return f"{self.path}, line {self._skipped + line}"

    @cached_property
    def _skipped(self) -> int:
        blocks = _blocks(self.path, BLOCK_BYTES, Span(0, self.start)) if self.start else ()
        return sum(_line_count(block.text) for block in blocks)


@dataclass(frozen=True)
class TextBlock:
    numbering: Numbering
    first_line: int
    text: bytes
    stored_bytes: int  # the part of the file on disk that it came from, for progress

    @property
    def path(self) -> Location:
        return self.numbering.path

    @property
    def is_blank(self) -> bool:
        return re.search(rb"[^\r\n]", self.text) is None

    @property
    def rows(self) -> int:
        return sum(map(bool, self.text.splitlines()))

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not empty, with their numbers."""
        return ((number, line) for number, line in enumerate(self.text.splitlines(), self.first_line) if line)

    def after(self, start: int) -> Self:
        """The rest of the block, from a line that begins at byte `start`."""
        return replace(self, first_line=self.first_line + len(self.text[:start].splitlines()), text=self.text[start:])

    def place(self, row: int) -> str:
        """Name the file and line of the block's `row`, counted from 0."""
        number, _ = next(islice(self.lines(), row, None))
        return self.numbering.place(number)


def read_text(path: Location, columns: int = 0, span: Span = WHOLE) -> Iterator[TextBlock]:
    """The blocks that are not blank. Where short lines may stand for many `columns`, the blocks are smaller.

    Only a plain file has a `span`.
    """
    if span != WHOLE:
        with open_input(path) as file:
            span = Span(*(row_start(file, end, MAX_LINE_BYTES) for end in span))
    return (block for block in _blocks(path, BLOCK_BYTES * 64 // max(64, columns), span) if not block.is_blank)


def first_lines(path: Location) -> Iterator[TextBlock]:
    """In small blocks, for those who want no more than a header."""
    return (block for block in _blocks(path, _HEAD_BYTES, WHOLE) if not block.is_blank)


def is_gzipped(path: Location) -> bool:
    return path.suffix.lower() == ".gz"


def _blocks(path: Location, size: int, span: Span) -> Iterator[TextBlock]:
    numbering, line, rest, position, left = Numbering(path, span.start), 1, b"", span.start, span.stop - span.start
    # Arrow's own files cannot be pipes. On S3, each read is a request.
    with path.open_input() if isinstance(path, S3Path) else path.open("rb") as file:
        if span.start:
            file.seek(span.start)
        buffer = size if isinstance(path, S3Path) else None
        stream = pa.input_stream(file, "gzip", buffer) if is_gzipped(path) else file
        while True:
            try:
                chunk = stream.read(min(size, left))
            except OSError as error:
                raise UserError(f"{numbering.place(line)} or later: the file is cut off or damaged ({error})") from None
            left -= len(chunk)
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            text, rest = (b"".join([rest, memoryview(chunk)[:end]]), chunk[end:]) if end else (b"", rest + chunk)
            if not chunk:
                text = rest
            if text:
                _check_line_lengths(text, numbering, line)
                reached = file.tell() if file.seekable() else position
                yield TextBlock(numbering, line, _tidy(text), reached - position)
                line, position = line + _line_count(text), reached
            if not chunk:
                return
            _check_line_lengths(rest, numbering, line)


def _check_line_lengths(text: bytes, numbering: Numbering, first_line: int) -> None:
    start = 0
    while (limit := start + MAX_LINE_BYTES + 1) <= len(text):
        end = text.rfind(b"\n", start, limit) + 1 or text.rfind(b"\r", start, limit) + 1
        if not end:
            place = numbering.place(first_line + len(text[:start].splitlines()))
            raise UserError(f"{place}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        start = end


def _tidy(text: bytes) -> bytes:
    """Drop a byte-order mark, and empty the lines that hold only spaces."""
    text = text.removeprefix(BOM_UTF8)
    return re.sub(rb"(?m)^ +(?=\r?$)", b"", text) if b" " in text and _has_indented_line(text) else text


def _has_indented_line(text: bytes) -> bool:
    characters = np.frombuffer(b"\n" + text, np.uint8)
    return bool((characters[np.flatnonzero(characters[:-1] == ord("\n")) + 1] == ord(" ")).any())


def _line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == text[-1]))
