"""Raw ids as a caller gives them: text or numbers, in a list, an array or a Series."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.preparation.cells import BadCellError, as_tokens
from rec_dist.preparation.frames import values_of


def check_list(values: Any, name: str, entries: str) -> None:
    """Text, a dict and a frame can be iterated too, but give letters, keys or the columns' names."""
    shape = getattr(values, "shape", None)
    is_frame = hasattr(values, "columns")
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or is_frame or shape == ():
        raise UserError(f"{name}: expected a list of {entries}, found {type(values).__name__}")


def tokens_of(ids: Any, name: str) -> pa.Array:
    check_list(ids, name, "ids")
    try:
        return as_tokens(values_of(ids))
    except BadCellError as error:
        raise UserError(f"{name}, id {error.row + 1}: {error}") from None


def first_few(tokens: pa.Array) -> str:
    return ", ".join(token[:40] or "(missing)" for token in tokens[:5].to_pylist()) or "the list is empty"
