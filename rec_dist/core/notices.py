"""Keeping libraries' notes on their own workings from the user."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_notices(category: type[Warning] = FutureWarning) -> Iterator[None]:
    """TorchRec and torch's exporter log much, and call deprecated parts of torch."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=category):
            yield
    finally:
        logging.disable(before)
