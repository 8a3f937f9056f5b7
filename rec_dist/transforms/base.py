from collections.abc import Iterable

from rec_dist.core.schema import Field, Schema
from rec_dist.data.shards import Columns


class Transform:
    """This one changes nothing."""

    def __init__(self, prepared: Schema, fields: Iterable[Field]) -> None:
        self.schema = prepared.model_copy(update={"fields": tuple(fields)})  # what the model sees

    def __call__(self, columns: Columns) -> Columns:
        return columns
