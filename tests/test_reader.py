"""Every row once an epoch, in batches that do not depend on the worker count."""

import numpy as np
import psutil
import pytest
from samples import read_split, write_data

from rec_dist.core.schema import Field, Schema
from rec_dist.data import reader
from rec_dist.data.shards import GROUP_ROWS, RowGroup


def global_batches(data, batch_size, workers, start, stop, seed=0):
    """The serial numbers in each step, over all ranks."""
    readers = [reader.Reader(data, Schema.load(data), "train", batch_size, n, workers, seed) for n in range(workers)]
    steps = zip(*(one.batches(start, stop) for one in readers), strict=True)
    return [[int(n) for part in parts for n in part["serial"][part[reader.WEIGHT] > 0]] for parts in steps]


@pytest.fixture
def short_windows(monkeypatch):
    monkeypatch.setattr(reader, "_WINDOW_STEPS", 4)
    monkeypatch.setattr(reader, "_WINDOW_ROWS", 1)


@pytest.mark.parametrize("shard_rows", [[1000, 3], [3, 1000], [2], [1]], ids=str)
@pytest.mark.parametrize("workers", [1, 2, 3, 5])
@pytest.mark.parametrize("batch_size", [2, 100, 4096])
def test_each_row_once(tmp_path, shard_rows, workers, batch_size):
    data, rows = write_data(tmp_path, shard_rows), sum(shard_rows)
    steps = -(-rows // batch_size)
    for epoch in range(2):
        batches = global_batches(data, batch_size, workers, epoch * steps, (epoch + 1) * steps)
        assert sorted(n for batch in batches for n in batch) == list(range(1, rows + 1))


@pytest.mark.parametrize("case", range(25))
def test_batches_are_the_same_on_any_worker_count_and_from_any_step(tmp_path, short_windows, case):
    rng = np.random.default_rng(case)
    shard_rows = rng.integers(1, 120, rng.integers(1, 5)).tolist()
    data = write_data(tmp_path, shard_rows, group_rows=int(rng.integers(5, 60)))
    batch_size, workers = int(rng.integers(1, 40)), int(rng.integers(2, 8))
    steps = -(-sum(shard_rows) // batch_size)
    alone = global_batches(data, batch_size, 1, 0, 2 * steps)
    assert sorted(n for batch in alone[steps:] for n in batch) == list(range(1, sum(shard_rows) + 1))
    assert all(0 < len(batch) <= batch_size for batch in alone)
    start = int(rng.integers(0, 2 * steps))
    assert global_batches(data, batch_size, workers, start, 2 * steps) == alone[start:]


def test_rows_stay_whole(tmp_path, short_windows):
    data = write_data(tmp_path, [200, 3])
    stored = read_split(data, "train")
    for batch in reader.Reader(data, Schema.load(data), "train", 16, 1, 2, seed=1).batches(0, 13):
        real = batch[reader.WEIGHT] > 0
        for name in stored.column_names:
            np.testing.assert_array_equal(batch[name][real], stored[name].to_numpy()[batch["serial"][real] - 1])


def test_epochs_and_seeds_make_other_batches(tmp_path):
    data = write_data(tmp_path, [1000])
    first, second = global_batches(data, 100, 1, 0, 1)[0], global_batches(data, 100, 1, 10, 11)[0]
    other_seed = global_batches(data, 100, 1, 0, 1, seed=1)[0]
    assert len(set(first) & set(second)) < 30
    assert len(set(first) & set(other_seed)) < 30


def test_a_rank_reads_about_its_share(tmp_path, monkeypatch):
    data, read, rows_read = write_data(tmp_path, [6000, 6000], group_rows=100), RowGroup.read, []
    monkeypatch.setattr(RowGroup, "read", lambda group, fields: rows_read.append(group.rows) or read(group, fields))
    list(reader.Reader(data, Schema.load(data), "train", 120, 1, 4, seed=0).batches(0, 100))
    assert 3000 <= sum(rows_read) <= 3200


def test_a_rank_reads_about_its_share_of_the_bytes(tmp_path):
    fields = [Field(name=f"x{n}", kind="raw") for n in range(8)]
    data = write_data(tmp_path, [500_000 + 777 * n for n in range(8)], GROUP_ROWS, fields)
    schema, io = Schema.load(data), psutil.Process().io_counters
    stored = sum(shard.bytes for shard in schema.splits["train"].shards)
    for ranks, most in [(2, 1.15), (3, 1.65), (8, 1.25)]:
        one, before = reader.Reader(data, schema, "train", 4096, 1, ranks, seed=0), io().read_chars
        for _ in one.batches(0, one.steps_per_epoch):
            pass
        assert 1 <= (io().read_chars - before) / (stored / ranks) <= most
