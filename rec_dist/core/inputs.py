"""The types in which Python callers hand over rows and ids."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias


class ArrowStream(Protocol):
    """A pandas or Polars frame, an Arrow table, or whatever else offers Arrow its columns."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


File: TypeAlias = str | os.PathLike[str]
InMemory: TypeAlias = ArrowStream | Sequence[Mapping[str, Any]]
Rows: TypeAlias = InMemory | Mapping[str, Any] | File | Sequence[File]
Ids: TypeAlias = Iterable[Any]  # text or numbers, in a list, an array or a Series
