"""Events that long jobs send to whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    detail: str = ""


@dataclass(frozen=True)
class Message:
    text: str


Report = Callable[[Progress | Message], None]


def silent(event: Progress | Message) -> None:
    """The report of a job that nobody watches."""
