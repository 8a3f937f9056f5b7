"""Raw ids as a caller gives them: text or numbers, in a list, an array or a Series."""

from typing import Any

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.preparation.cells import BadCellError, as_tokens
from rec_dist.preparation.frames import values_of


def tokens_of(ids: Any, name: str) -> pa.Array:
    if isinstance(ids, str | bytes | dict) or not hasattr(ids, "__iter__"):
        raise UserError(f"{name}: expected a list of ids, found {type(ids).__name__}")
    try:
        return as_tokens(values_of(ids))
    except BadCellError as error:
        raise UserError(f"{name}, id {error.row + 1}: {error}") from None


def first_few(tokens: pa.Array) -> str:
    return ", ".join(token[:40] for token in tokens[:5].to_pylist()) or "the list is empty"
