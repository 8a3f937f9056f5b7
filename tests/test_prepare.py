import math
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from samples import contents, line, read_split, vocabulary

from rec_dist import prepare
from rec_dist.core.schema import SPLITS
from rec_dist.preparation import click_logs, text
from rec_dist.preparation.encoding import Encoder
from rec_dist.preparation.keys import KeyIndex, keys_of
from rec_dist.preparation.splits import shuffled_positions

SERIAL = {"dense": "raw", "dense_transform": "none"}  # keeps I1 readable, to number the rows with


def prepared(tmp_path, lines, **settings):
    (tmp_path / "in.txt").write_text("".join(lines))
    return prepare("criteo", tmp_path / "in.txt", tmp_path / "data", overwrite=True, **settings), tmp_path / "data"


def rows_by_serial(data):
    rows = [
        row | {"split": split}
        for split in SPLITS
        if (data / split).exists()
        for row in read_split(data, split).to_pylist()
    ]
    return sorted(rows, key=lambda row: row["I1"])


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(click_logs, "BUCKET_ROWS", 300)
    monkeypatch.setattr(click_logs, "GROUP_ROWS", 70)


@pytest.mark.parametrize(("position", "expected"), [("last", [1, 1, 4, 1, 2]), ("first", [1, 3, 6, 1, 2])])
def test_worked_example_of_offsets(tmp_path, position, expected):
    """`1 a1b paq 1 2`: a label, two categorical values and two dense ones."""
    source, data = tmp_path / "in.csv", tmp_path / "data"
    source.write_text("label,C1,C2,I1,I2\n1,a1b,paq,1,2\n")
    settings = {"min_count": 1, "dense": "vector", "dense_transform": "none", "dense_position": position}
    schema = prepare("table", source, data, numeric="I1,I2", **settings)
    [row] = read_split(data, "train").to_pylist()
    offsets = {field.name: sum(f.size for f in schema.embedded[:n]) for n, field in enumerate(schema.embedded)}
    assert [row[name] for name in ("label", "C1", "C2", "I1", "I2")] == [1, 1, 1, 1, 2]
    assert [row["label"], row["C1"] + offsets["C1"], row["C2"] + offsets["C2"], row["I1"], row["I2"]] == expected
    assert (offsets["I1"], offsets["I2"]) == ((0, 1) if position == "first" else (6, 7))


@pytest.mark.parametrize("seed", range(4))
def test_rows_and_vocabularies_equal_a_naive_count_over_training_rows(tmp_path, small_pieces, seed):
    rng = np.random.default_rng(seed)
    choices = ["", "007", "7", "NA", "0", "naïve", "x" * 8, "x" * 9, "x" * 40, *map(str, range(2**53, 2**53 + 200))]
    values = [choices[int((len(choices) + 1) ** u) - 1] for u in rng.random(1000)]
    lines = [line(n % 2, I1=n, C3=value) for n, value in enumerate(values)]
    schema, data = prepared(tmp_path, lines, min_count=seed + 1, seed=seed, **SERIAL)

    rows = rows_by_serial(data)
    assert [(row["I1"], row["label"]) for row in rows] == [(n, n % 2) for n in range(1000)]
    assert Counter(row["split"] for row in rows) == {"train": 800, "valid": 100, "test": 100}
    assert [schema.splits[split].rows for split in SPLITS] == [800, 100, 100]
    assert sum(split.clicks for split in schema.splits.values()) == 500
    counts = Counter(value for value, row in zip(values, rows, strict=True) if value and row["split"] == "train")
    known = vocabulary(data, "C3")
    assert sorted(known) == sorted(value for value, count in counts.items() if count > seed)
    assert [counts[value] for value in known] == sorted((counts[value] for value in known), reverse=True)
    ids = {"": 0} | {value: n for n, value in enumerate(known, 1)}
    assert [row["C3"] for row in rows] == [ids.get(value, len(known) + 1) for value in values]


def test_held_out_rows_do_not_shape_the_training_data(tmp_path):
    lines = [line(n % 2, I1=n, C1=n % 37) for n in range(500)]
    _, data = prepared(tmp_path, lines, min_count=2, **SERIAL)
    before = contents(data / "train"), contents(data / "vocabularies")
    for n, row in enumerate(rows_by_serial(data)):
        if row["split"] != "train":
            lines[n] = line(1, I1=n, C1=["new", 36][n % 2], C2="other")
    prepared(tmp_path, lines, min_count=2, **SERIAL)
    assert (contents(data / "train"), contents(data / "vocabularies")) == before


def test_output_follows_from_rows_and_seed_alone(raw, data, tmp_path, monkeypatch):
    lines = raw.read_text().splitlines(keepends=True)
    parts = [tmp_path / "b.txt", tmp_path / "a.txt"]
    parts[0].write_text("".join(lines[:3]))
    parts[1].write_text("".join(lines[3:]))
    monkeypatch.setattr(text, "BLOCK_BYTES", 20_001)
    prepare("criteo", parts, tmp_path / "same")
    assert contents(tmp_path / "same") == contents(data)
    prepare("criteo", raw, tmp_path / "other", seed=1)
    assert read_split(tmp_path / "other", "test")["label"] != read_split(data, "test")["label"]


@pytest.mark.parametrize("total", [1, 2, 3, 16, 17, 1000, 4097])
def test_shuffle_is_a_permutation(total):
    assert sorted(shuffled_positions(0, total, total, seed=total)) == list(range(total))


def test_shuffle_forgets_the_file_order():
    positions = shuffled_positions(0, 100_000, 100_000, seed=0)
    assert abs(np.corrcoef(positions, np.arange(100_000))[0, 1]) < 0.015
    assert abs(np.corrcoef(positions[1:], positions[:-1])[0, 1]) < 0.015


def test_ratios(tmp_path):
    schema, _ = prepared(tmp_path, [line()] * 200, ratios="0.7,0,0.3")
    assert [schema.splits[split].rows for split in SPLITS] == [140, 0, 60]


def test_hashing_is_the_same_in_another_process(tmp_path):
    lines = [line(I1=n, C1=value) for n, value in enumerate(["", "68fd1e64", "a", "a longer value"])]
    schema, data = prepared(tmp_path, lines, hash_buckets=1000, **SERIAL)
    assert [row["C1"] for row in rows_by_serial(data)] == [
        0,
        *(1 + plain_key(v) % 1000 for v in (b"68fd1e64", b"a", b"a longer value")),
    ]
    assert {field.size for field in schema.embedded} == {1001}
    options = ["--hash-buckets", "1000", "--dense", "raw", "--set", "dense_transform=none", "--out", tmp_path / "again"]
    command = [sys.executable, "-m", "rec_dist", "prepare", "criteo", tmp_path / "in.txt", *options]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert contents(tmp_path / "again") == contents(data)


def plain_key(value):
    """The hash as docs/formats.md states it. Stored runs depend on it."""
    key = len(value) * 0x9E3779B97F4A7C15 % 2**64
    for start in range(0, len(value), 8):
        key ^= int.from_bytes(value[start : start + 8], "little")
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def test_key_index_equals_a_dict():
    rng, index, codes = np.random.default_rng(0), KeyIndex(), {"": 0}
    for size in (1, 5, 300, 0, 4000):
        values = [str(n) if n else "" for n in rng.integers(0, 2000, size)]
        found, _ = index.add(keys_of(pa.array(["skipped", *values])[1:]))
        assert found.tolist() == [codes.setdefault(value, len(codes)) for value in values]
    assert index.find(keys_of(pa.array(["absent", "", *codes]))).tolist() == [-1, 0, *codes.values()]


NUMBERS = ["", -3, 0, 1, 2, 3, 7, 8, 100, 2**24 + 1]


def test_dense_fields_as_buckets(tmp_path):
    schema, data = prepared(tmp_path, [line(I2=n) for n in NUMBERS], min_count=1, ratios="1,0,0")
    numbers = pa.record_batch({"I2": [math.nan, -0.0, *map(float, NUMBERS[1:]), 1e9]})
    ids = Encoder(data, schema.fields[1:2])(numbers)["I2"]
    buckets = ["missing", *vocabulary(data, "I2"), "unseen"]
    assert [buckets[n] for n in ids] == ["missing", 0, -2, 0, 1, 2, 2, 3, 4, 7, 25, "unseen"]


@pytest.mark.parametrize("dense", ["vector", "raw"])
def test_dense_fields_as_numbers(tmp_path, dense):
    schema, data = prepared(tmp_path, [line(I2=n) for n in NUMBERS], dense=dense, ratios="1,0,0")
    expected = [math.copysign(math.log2(1 + abs(n or 0)), n or 0) for n in NUMBERS]
    assert sorted(read_split(data, "train")["I2"].to_pylist()) == pytest.approx(sorted(expected))
    assert schema.num_fields == (39 if dense == "vector" else 26)


def test_dense_fields_left_out(tmp_path):
    _, data = prepared(tmp_path, [line(I2=5)], dense="drop")
    assert read_split(data, "train").column_names == ["label", *(f"C{n}" for n in range(1, 27))]


def test_folds_are_those_of_scikit_learn_0_19_1(tmp_path, small_pieces):
    # What StratifiedKFold(10, shuffle=True, random_state=2018) gives these labels in that release.
    folds = "63033114859149372026031692538971883861378007554094352691554016221764278728544026079"
    lines = [line(int(n * n % 7 == 2), I1=n, C1="padding" * 20) for n in range(83)]
    _, data = prepared(tmp_path, lines, protocol="bars", **SERIAL)
    assert [row["split"] for row in rows_by_serial(data)] == [
        {"0": "test", "1": "valid"}.get(f, "train") for f in folds
    ]


def test_bars_protocol(tmp_path):
    lines = [
        line(I2=[100, "", 3, 100, 0, 3][n % 6], C1="ten" if n < 10 else "nine" if n < 19 else "") for n in range(60)
    ]
    schema, data = prepared(tmp_path, lines, protocol="bars", split="random", ratios="1,0,0")
    assert vocabulary(data, "C1") == ["ten"]
    assert sorted(vocabulary(data, "I2")) == [1, 21]
    assert read_split(data, "train")["I2"].to_pylist().count(0) == 20, "missing and 0 are one"
    assert schema.prepared_with["seed"] == 2018


def test_autoint_protocol_counts_the_whole_file(tmp_path):
    clicks = [line(1, I2=100, C1="eleven", C2="ten" if n < 10 else "") for n in range(11)]
    schema, data = prepared(tmp_path, clicks + [line(0, I2=["", 2, -1][n % 3]) for n in range(89)], protocol="autoint")
    assert schema.splits["train"].clicks < 11
    assert (vocabulary(data, "C1"), vocabulary(data, "C2")) == (["eleven"], [])
    assert set(read_split(data, "train")["I2"].to_pylist()) == {21, 0, 2, -1}
    assert {field.missing for field in schema.fields if field.kind == "category"} == {"zero_vector"}
