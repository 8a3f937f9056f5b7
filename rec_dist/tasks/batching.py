"""Which table each field reads, and a batch's columns as the ids for those tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.batch import Batch, Ids
from rec_dist.core.schema import GROUP, LABEL, WEIGHT, Schema
from rec_dist.core.transfers import on_device
from rec_dist.data.entries import Entries, Pooling, entries_of
from rec_dist.data.shards import Columns


class Batcher:
    """A table that each row names just once is `single`, and takes the quickest path. The others are `listed`.

    Models see the fields of single tables first, then the others, table by table.
    """

    def __init__(self, schema: Schema, pooling: Pooling) -> None:
        readers = Counter(field.table for field in schema.embedded)
        self.single = [field for field in schema.embedded if not field.multi and readers[field.table] == 1]
        self.single_tables = {field.table: field.size for field in self.single}
        self.listed_tables = {f.table: f.size for f in schema.embedded if f.table not in self.single_tables}
        self.listed = [field for table in self.listed_tables for field in schema.embedded if field.table == table]
        self.valued = any(field.valued for field in self.listed)
        self._raw, self._pooling = schema.raw, pooling

    def __call__(self, columns: Columns, device: torch.device) -> Batch:
        """Raw rows need no labels or weights."""

        def tensor(array: Any) -> Tensor:
            return on_device(array, device)

        def stacked(arrays: Sequence[Any], kind: type) -> Any:
            return np.array(arrays, kind).reshape(-1, rows)

        rows = len(columns[(self.single or self.listed)[0].name])
        single = [entries_of(field, columns) for field in self.single]
        listed = [entries_of(field, columns, self._pooling) for field in self.listed]
        counts = dict.fromkeys(self.listed_tables, 0)
        for field, entries in zip(self.listed, listed, strict=True):
            counts[field.table] += len(entries.ids)
        listed_ids = np.concatenate([np.zeros(0, np.int32), *(entries.ids for entries in listed)])
        return Batch(
            Ids(tensor(stacked([part.ids for part in single], np.int32)), tensor(listed_ids), tuple(counts.values())),
            tensor(stacked([part.scales for part in single], np.float32).T.copy()) if _scaled(single) else None,
            tensor(np.concatenate([part.scales for part in listed])) if _scaled(listed) else None,
            tensor(stacked([part.lengths for part in listed], np.int64)),
            tuple(len(part.ids) for part in listed),
            tensor(stacked([columns[field.name] for field in self._raw], np.float32).T),
            tensor(np.array(columns.get(LABEL, np.zeros(rows)), np.float32)),
            tensor(np.array(columns.get(WEIGHT, np.ones(rows)), np.float32)),
            tensor(columns[GROUP]) if GROUP in columns else None,
        )


def _scaled(parts: Sequence[Entries]) -> bool:
    return any(part.stored_scales is not None for part in parts)
