"""Frames to prepare are set aside as Parquet, so that every format, worker and node reads them as it does a file."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import hidden_sibling
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.schema import Source
from rec_dist.core.storage import Location, open_output, remove_folder
from rec_dist.preparation.frames import Frame, block_rows, is_in_memory

_TEXT_FORMATS = ("libffm", "libsvm", "sequences", "comirec", "amazon")


class FrameFiles:
    """Messages name the frames, and not their files."""

    def __init__(self, kind: str, shared_with: Location | None, report: Report, stack: ExitStack) -> None:
        self._kind, self._shared_with, self._report, self._stack = kind, shared_with, report, stack
        self._titles: dict[str, str] = {}

    def of(self, given: Any, setting: str | None = None) -> Any:
        """The main input or a setting's value, with a file in place of each frame."""
        title = f"the frame `{setting}`" if setting else "the frame"
        if is_in_memory(given):
            if not setting and self._kind in _TEXT_FORMATS:
                raise UserError(f"{self._kind} is a format of files: prepare a frame as `table` or `interactions`")
            return [self._saved(given, title)]
        if not setting and isinstance(given, Mapping):
            raise UserError("expected a path, a frame or a list of dicts: make a frame of a dict of columns")
        if not isinstance(given, list | tuple) or not any(map(is_in_memory, given)):
            return given
        return [self._saved(part, f"{title} [{n}]") if is_in_memory(part) else part for n, part in enumerate(given)]

    def in_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.of(value, name) for name, value in settings.items()}

    def report(self, event: Progress | Message) -> None:
        self._report(Message(self.titled(event.text)) if isinstance(event, Message) else event)

    def titled(self, text: str) -> str:
        for path, title in self._titles.items():
            text = text.replace(path, title)
        return text

    def _saved(self, rows: Any, title: str) -> Location:
        frame = Frame(rows, title, Source() if self._kind == "criteo" else None, labelled=True)
        if not (frame.rows and frame.names):
            raise UserError(f"{title} has no {'columns' if frame.rows else 'rows'}")
        table, path = frame.table(), self._scratch / f"frame-{len(self._titles)}.parquet"
        self._titles[str(path)] = title
        try:
            with open_output(path) as file:
                pq.write_table(
                    table, file, block_rows(table), use_dictionary=False, compression="none", write_statistics=False
                )
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise UserError(f"{title} has a column of a type that cannot be prepared: drop it ({error})") from None
        return path

    @cached_property
    def _scratch(self) -> Location:
        if self._shared_with is None:
            return Path(self._stack.enter_context(TemporaryDirectory(prefix="rec-dist-")))
        folder = hidden_sibling(self._shared_with.resolve(), "frames")
        folder.mkdir()
        self._stack.callback(remove_folder, folder)
        return folder


@contextmanager
def frame_files(kind: str, shared_with: Location | None, report: Report) -> Iterator[FrameFiles]:
    """The files lie in the temporary folder or, for other nodes to read, beside the folder `shared_with`."""
    with ExitStack() as stack:
        files = FrameFiles(kind, shared_with, report, stack)
        try:
            yield files
        except UserError as error:
            error.args = (files.titled(str(error)),)
            raise
