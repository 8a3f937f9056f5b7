from collections.abc import Iterable

from rec_dist.core.schema import Field, Schema
from rec_dist.data.shards import Columns


class Transform:
    """This one changes nothing."""

    def __init__(self, prepared: Schema, fields: Iterable[Field]) -> None:
        self.schema = prepared.model_copy(update={"fields": tuple(fields)})  # what the model sees

    def __call__(self, columns: Columns) -> Columns:
        return columns


class Chain(Transform):
    def __init__(self, first: Transform, second: Transform) -> None:
        super().__init__(second.schema, second.schema.fields)
        self._first, self._second = first, second

    def __call__(self, columns: Columns) -> Columns:
        return self._second(self._first(columns))
