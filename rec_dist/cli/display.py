"""Results on standard output. Progress on standard error: bars on a terminal, occasional lines in a log."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import rich.progress
from rich.console import Console

from rec_dist.core.progress import Message, Progress, Report

_SECONDS_BETWEEN_LOG_LINES = 10


def print_result(as_json: bool, values: dict[str, Any], *lines: str) -> None:
    print(json.dumps(values) if as_json else "\n".join(lines))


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

    with bars:
        yield report
