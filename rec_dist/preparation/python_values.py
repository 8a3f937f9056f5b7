"""Python's values as Arrow columns. A column of mixed types becomes text, as it would in a CSV file."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

_LISTS = (list, tuple, set, frozenset, np.ndarray)
_ARROW_KNOWS = (int, float, date, time, timedelta, Decimal, np.generic)
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
_EXACT = 2**53


def column_of(values: Sequence[Any]) -> pa.Array:
    """None, NaN, NA and NaT are missing. Beside lists, any other value is a list of one."""
    kinds = set(map(type, values)) - {NoneType}
    # Of mixed types, Arrow would cut datetimes to dates, and take True for 1.0.
    if len(kinds) == 1 and issubclass(next(iter(kinds)), (str, bytes, *_LISTS, *_ARROW_KNOWS)):
        with suppress(*_UNFIT):
            return pa.array(values, from_pandas=True)
    if any(issubclass(kind, dict) for kind in kinds):
        return pa.array([{"nested": ascii(value)} if isinstance(value, dict) else None for value in values])
    if not any(issubclass(kind, _LISTS) for kind in kinds):
        return text_of(values)
    lists = [value if isinstance(value, _LISTS) else [] if _spelled(value) is None else [value] for value in values]
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, column_of([entry for entries in lists for entry in entries]))


def numbers_of(values: Sequence[Any]) -> pa.Array:
    """As `column_of`, for values that are wanted as numbers."""
    if set(map(type, values)) <= {int, float, NoneType}:
        with suppress(*_UNFIT):
            return pa.array(values, pa.float64())
    return column_of(values)


def text_of(values: Sequence[Any]) -> pa.Array:
    """Raises TypeError for lists and dicts. What is not UTF-8 stays binary, to be refused with its place."""
    texts = [value if type(value) is str else _spelled(value) or "" for value in values]
    try:
        return pa.array(texts, pa.string())
    except (UnicodeEncodeError, pa.ArrowInvalid):
        return pa.array([text.encode(errors="surrogatepass") if isinstance(text, str) else text for text in texts])


def _spelled(value: Any) -> str | bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < _EXACT else f"{value:.17e}"  # refused as an id: it may have lost digits
    if isinstance(value, (*_LISTS, dict)):
        raise TypeError("not one value")
    with suppress(*_UNFIT):
        if not (cell := pa.scalar(value, from_pandas=True)).is_valid or isinstance(value, _ARROW_KNOWS):
            return cell.cast(pa.string()).as_py()
    return str(value)
