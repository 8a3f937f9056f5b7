"""Marks in a training step, which say what it does from there on. Only `bench` listens to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Stage = Literal["reading", "exchange", "look-up", "dense", "update", "all-reduce"]
STAGES: tuple[Stage, ...] = get_args(Stage)

_listeners: list[Callable[[Stage], None]] = []  # no context variable: a GPU's backward pass has a thread of its own


def begin(stage: Stage) -> None:
    for listener in _listeners:
        listener(stage)


@contextmanager
def listening(listener: Callable[[Stage], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
