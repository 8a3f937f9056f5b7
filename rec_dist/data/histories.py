"""Users' behaviour sequences, each stored once. The protocols' samples are made from them as they are needed."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import SPLITS, Schema, Sequences, Shard, Split
from rec_dist.core.storage import Location
from rec_dist.data.shards import store

HISTORY_FILES = "histories/[0-9]*.parquet"
ITEMS_FILE = "items.parquet"
_SHARD_INTERACTIONS = 1 << 23
_FIRST_RETRIEVAL_TARGET = 4

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Histories:
    """User n + 1's items are `items[starts[n] : starts[n + 1]]`, oldest first.

    Counted from the user's start, those before `valid_from[n]` are for training, those from `test_from[n]` on are for
    testing, and those between are for validation. A user who is held out whole has a `valid_from` of 0.
    """

    items: NDArray[np.int32]
    starts: Ints
    valid_from: NDArray[np.int32]
    test_from: NDArray[np.int32]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> NDArray[np.int32]:
        """For each of `items`, its user's index from 0."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    @property
    def parts(self) -> NDArray[np.uint8]:
        """For each of `items`, the index of its split."""
        sizes = np.stack([self.valid_from, self.test_from - self.valid_from, self.lengths - self.test_from], axis=1)
        return np.repeat(np.tile(np.arange(len(SPLITS), dtype=np.uint8), len(sizes)), sizes.ravel())

    def times_in_training(self, users: NDArray[np.integer], items: NDArray[np.integer]) -> Ints:
        """For each of these pairs of ids."""
        training = self.parts == 0
        pairs = np.sort((self.owners[training].astype(np.int64) + 1) << 32 | self.items[training])
        asked = users.astype(np.int64) << 32 | items
        return np.searchsorted(pairs, asked, "right") - np.searchsorted(pairs, asked)

    def targets(self, split: str, protocol: str, by_user: bool) -> tuple[Ints, Ints]:
        """For each user, the first position to predict in `split`, and how many there are."""
        cuts: list[NDArray[np.integer]] = [np.zeros_like(self.lengths), self.valid_from, self.test_from, self.lengths]
        first, stop = (cut.astype(np.int64) for cut in cuts[SPLITS.index(split) :][:2])
        if protocol == "kgat":
            return first, stop - first
        if protocol == "din":
            first = np.maximum(first, 1)
        elif split == "train":
            first = np.clip(stop - 1, 1, _FIRST_RETRIEVAL_TARGET)
        elif by_user:
            first = np.where(first < stop, stop * 4 // 5, stop)
        return first, np.where(first > 0, np.maximum(stop - first, 0), 0)

    def splits(self, protocol: str, by_user: bool) -> dict[str, Split]:
        """DIN has a positive and a negative row for each target. The others evaluate one row for each user."""
        splits = {}
        for split in SPLITS:
            counts = self.targets(split, protocol, by_user)[1]
            clicks = int(np.count_nonzero(counts) if protocol != "din" and split != "train" else counts.sum())
            splits[split] = Split(clicks=clicks, group_rows=0, shards=(), samples=clicks * (1 + (protocol == "din")))
        return splits

    def save(self, folder: Location) -> tuple[Shard, ...]:
        cuts = np.unique(np.searchsorted(self.starts[:-1], np.arange(0, self.starts[-1], _SHARD_INTERACTIONS)))
        lists = pa.LargeListArray.from_arrays(self.starts, self.items)
        shards: list[Shard] = []
        table = pa.table({"items": lists, "valid_from": self.valid_from, "test_from": self.test_from})
        for first, stop in zip(cuts, [*cuts[1:], len(table)], strict=True):
            shards.append(write_table(folder, f"histories/{len(shards):05}.parquet", table[first:stop]))
        return tuple(shards)

    @classmethod
    def load(cls, folder: Location, schema: Schema) -> Self:
        table = pa.concat_tables(read_table(folder, shard) for shard in _sequences(schema).shards)
        lists = table["items"].combine_chunks()
        cuts = (table[name].to_numpy() for name in ("valid_from", "test_from"))
        return cls(lists.flatten().to_numpy(), lists.offsets.to_numpy(), *cuts)


def save_categories(folder: Location, categories: NDArray[np.int32]) -> Shard:
    """`categories[i]` is the category of item id i, or 0 if it has none."""
    return write_table(folder, ITEMS_FILE, pa.table({"category": categories}))


def load_categories(folder: Location, schema: Schema) -> NDArray[np.int32]:
    return read_table(folder, _sequences(schema).items)["category"].to_numpy()


def _sequences(schema: Schema) -> Sequences:
    assert schema.sequences
    return schema.sequences


def write_table(folder: Location, name: str, table: pa.Table, repetitive: bool = False) -> Shard:
    pq.write_table(table, sink := pa.BufferOutputStream(), use_dictionary=repetitive)
    return Shard(path=name, rows=len(table), bytes=sink.tell(), crc32=store(folder / name, sink))


def read_table(folder: Location, shard: Shard) -> pa.Table:
    content = (folder / shard.path).read_bytes()
    if zlib.crc32(content) != shard.crc32:
        raise UserError(f"{folder / shard.path} is damaged: its checksum is not the one in schema.json")
    return pq.ParquetFile(pa.BufferReader(content)).read()
