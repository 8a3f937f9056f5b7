"""A text file, plain or compressed, in blocks of whole lines that can be parsed side by side."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path
from rec_dist.core.storage import Location

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 1 << 20


@dataclass(frozen=True)
class TextBlock:
    path: Location
    first_line: int
    text: bytes
    stored_bytes: int  # the part of the file on disk that it came from, for progress

    @property
    def is_blank(self) -> bool:
        return re.search(rb"[^\r\n]", self.text) is None

    @property
    def rows(self) -> int:
        return sum(map(bool, self.text.splitlines()))

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not empty, with their numbers in the file."""
        return ((number, line) for number, line in enumerate(self.text.splitlines(), self.first_line) if line)

    def after(self, start: int) -> Self:
        """The rest of the block, from a line that begins at byte `start`."""
        return replace(self, first_line=self.first_line + len(self.text[:start].splitlines()), text=self.text[start:])

    def place(self, row: int) -> str:
        """Name the file and line of the block's `row`, counted from 0."""
        number, _ = next(islice(self.lines(), row, None))
        return f"{self.path}, line {number}"


def read_text(path: Location, columns: int = 0) -> Iterator[TextBlock]:
    """The blocks that are not blank. Where short lines may stand for many `columns`, the blocks are smaller."""
    return (block for block in _blocks(path, BLOCK_BYTES * 64 // max(64, columns)) if not block.is_blank)


def _blocks(path: Location, size: int) -> Iterator[TextBlock]:
    line, rest, position = 1, b"", 0
    remote, compression = isinstance(path, S3Path), "gzip" if path.suffix.lower() == ".gz" else None
    with (
        path.open_input() if isinstance(path, S3Path) else path.open("rb") as file
    ):  # Arrow's own files cannot be pipes
        stream = pa.input_stream(file, compression, buffer_size=size if remote else None)  # each read is a request
        while True:
            try:
                chunk = stream.read(size)
            except OSError as error:
                raise UserError(f"{path}, line {line} or later: the file is cut off or damaged ({error})") from None
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            text, rest = (b"".join([rest, memoryview(chunk)[:end]]), chunk[end:]) if end else (b"", rest + chunk)
            if not chunk:
                text = rest
            if text:
                _check_line_lengths(text, path, line)
                reached = file.tell() if file.seekable() else position
                yield TextBlock(path, line, _tidy(text), reached - position)
                line, position = line + _line_count(text), reached
            if not chunk:
                return
            _check_line_lengths(rest, path, line)


def _check_line_lengths(text: bytes, path: Location, first_line: int) -> None:
    start = 0
    while (limit := start + MAX_LINE_BYTES + 1) <= len(text):
        end = text.rfind(b"\n", start, limit) + 1 or text.rfind(b"\r", start, limit) + 1
        if not end:
            line = first_line + len(text[:start].splitlines())
            raise UserError(f"{path}, line {line}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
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
