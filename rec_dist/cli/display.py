"""Results on standard output. Progress on standard error: bars on a terminal, occasional lines in a log."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from textwrap import wrap
from typing import Any

import rich.progress
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from rec_dist.core.printing import printable, shortened
from rec_dist.core.progress import Message, Progress, Report

_SECONDS_BETWEEN_LOG_LINES = 10


def print_result(as_json: bool, values: dict[str, Any], *lines: str) -> None:
    print(json.dumps(values) if as_json else "\n".join(lines))


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[str]], note: str = "") -> list[str]:
    """A blank line, then aligned columns: names on the left, and numbers to the right."""
    cells = [[shortened(printable(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *numbers in cells:
        padded = [" " * (width - cell_len(cell)) + cell for cell, width in zip(numbers, widths[1:], strict=True)]
        lines.append("   ".join([set_cell_size(name, widths[0]), *padded]).rstrip())
    return ["", *lines, *(["", *wrap(note, 100)] if note else [])]


@contextmanager
def show_progress() -> Iterator[Report]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    bars = rich.progress.Progress(
        "{task.description}",
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        "{task.fields[detail]}",
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    logged = time.monotonic()

    def report(event: Progress | Message) -> None:
        nonlocal logged
        if isinstance(event, Message):
            console.print(event.text, soft_wrap=True)
            return
        if bars.tasks and bars.tasks[0].description != event.stage:
            bars.remove_task(bars.tasks[0].id)
        if not bars.tasks:
            bars.add_task(event.stage, detail="")
        task = bars.tasks[0]
        bars.update(task.id, completed=event.done, total=event.total, detail=event.detail)
        if not console.is_terminal and time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            left = f"{timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            parts = [f"{event.stage} {task.percentage:.0f}%", event.detail, left]
            console.print(", ".join(filter(None, parts)), soft_wrap=True)

    with redirect_stdout(sys.stderr), bars:  # Ray prints news of lost workers, which is no result
        yield report
