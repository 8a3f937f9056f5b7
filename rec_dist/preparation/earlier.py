"""The data named by --like, whose ids the new data keeps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.vocabularies import load_vocabulary, vocabulary_file
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import absolute
from rec_dist.preparation.waiting import Waiting

NO_VALUES = pa.array([], pa.large_string())


@dataclass(frozen=True)
class Earlier:
    folder: Location
    schema: Schema
    extend: bool  # whether new values get ids

    @classmethod
    def open(cls, folder: Location, extend: bool) -> Self:
        schema = Schema.load(folder)
        for name in _needed_files(schema):  # now, and not once all rows have been read
            if not (folder / name).is_file():
                raise UserError(f"--like {folder} lacks {name}: name a folder that `prepare` made, and no run")
        return cls(absolute(folder), schema, extend)

    def field(self, name: str) -> Field | None:
        return self.schema.named_fields.get(name)

    def values(self, name: str) -> pa.Array:
        return load_vocabulary(self.folder, field) if (field := self.field(name)) else NO_VALUES

    def waiting(self, name: str) -> Waiting:
        return Waiting.load(self.folder, stored) if (stored := self.schema.waiting.get(name)) else Waiting()

    def vocabulary(self, name: str, values: pa.Array) -> Vocabulary:
        """The earlier one and, if it is to be extended, those of the distinct `values` that it lacks."""
        known = Vocabulary(self.values(name))
        if not self.extend:
            return known
        return Vocabulary(pa.concat_arrays([known.values, values.filter(known.known_ids(values) == 0)]))


def _needed_files(schema: Schema) -> list[str]:
    shards = [*schema.waiting.values()]
    shards += [*schema.sequences.shards, schema.sequences.items] if schema.sequences else []
    shards += [schema.graph.user_nodes, schema.graph.item_nodes] if schema.graph else []
    vocabularies = [vocabulary_file(field) for field in schema.named_fields.values() if field.has_vocabulary]
    return [shard.path for shard in shards] + vocabularies


def report_unknown(known: NDArray[np.bool_], what: str, report: Report) -> None:
    """Histories and graphs have no id for unseen values, and so leave out the rows that are not `known`."""
    if not known.any():
        raise UserError(f"none of the {what} has ids that the data of --like knows: add --extend")
    if count := len(known) - np.count_nonzero(known):
        report(Message(f"left out {count:,} of {len(known):,} {what}: they have new ids, which need --extend"))
