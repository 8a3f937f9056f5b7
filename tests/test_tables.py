"""What `prepare table` makes of a table: roles, ids, lists, numbers, weights and splits."""

import json
import math
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from samples import contents, read_split
from tables import LARGE_IDS, SERIAL, UNSEEN, changed, click_log, decoded, save, without

from rec_dist import UserError, prepare
from rec_dist.core.schema import SPLITS, WEIGHT
from rec_dist.data.shards import row_groups
from rec_dist.preparation import click_logs, fitting, parquet, splitters, text

ROWS = click_log()
STORE = Path(__file__).parent / "petastorm_store" / "store"


@pytest.fixture
def prepared(tmp_path):
    def call(rows, name="in.csv", **settings):
        schema = prepare("table", save(tmp_path / name, rows), tmp_path / "data", overwrite=True, **settings)
        return schema, decoded(tmp_path / "data")

    return call


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(click_logs, "BUCKET_WORDS", 2000)
    monkeypatch.setattr(click_logs, "GROUP_ROWS", 30)


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_every_row_equals_a_naive_encoding(prepared, small_pieces, tmp_path, name):
    rows = [row | {"cost": row["serial"] / 4} for row in ROWS]
    schema, found = prepared(rows, name, share="history,item", weight="cost", min_count=3, **SERIAL)
    assert len(schema.splits["train"].shards) > 1
    training = [row for row, stored in zip(rows, found, strict=True) if stored["split"] == "train"]
    counts = Counter(item for row in training for item in [row["item"], *row["history"]])
    assert 0 < sum(count < 3 for count in counts.values()) < len(counts)

    def token(item):
        return str(item) if counts[item] >= 3 else UNSEEN

    for row, stored in zip(rows, found, strict=True):
        assert (stored["label"], stored["serial"], stored[WEIGHT]) == (row["label"], row["serial"], row["cost"])
        assert (stored["item"], stored["history"]) == (token(row["item"]), [token(item) for item in row["history"]])
        assert (stored["user"], stored["code"]) == (row["user"] and str(row["user"]), row["code"])
        assert stored["new"] == str(row["new"]).lower()
        assert stored["when_weekday"] == row["when"].strftime("%a")
        assert stored["when_hour"] == str(row["when"].hour)
    assert {row["user"] for row in found} == {None, *map(str, LARGE_IDS)}
    fields = {field.name: field for field in schema.fields}
    assert (fields["history"].shares, fields["history"].size) == ("item", fields["item"].size)
    assert not (tmp_path / "data" / "vocabularies" / "history.parquet").exists()
    for split in SPLITS:  # as training reads them
        groups = row_groups(tmp_path / "data", schema, split)
        assert sum(len(group.read(schema)["history"]) for group in groups) == schema.splits[split].rows


def test_hashed_lists_use_the_ids_of_single_values(prepared):
    rows = [row | {"history": [row["item"], None, row["item"]]} for row in ROWS]
    _, found = prepared(rows, "in.parquet", hash_buckets=50, share=[["item", "history"]])
    assert all(row["history"] == [row["item"]] * 2 for row in found)
    assert len({row["item"] for row in found}) > 15


def test_inferred_roles_are_printed(cli, tmp_path):
    rows = [{"": n, "Unnamed: 0": n, "extra": {"a": 1}} | row for n, row in enumerate(ROWS)]
    words = ["prepare", "table", save(tmp_path / "in.jsonl", rows), "--numeric", "serial", "--out", tmp_path / "data"]
    status, out, error = cli(*words, "--json")
    assert status == 0
    assert re.search(r"categorical \(whole numbers.*--numeric\):\n +user, item\n", error)
    for role, columns in [("numeric", "price"), ("multi", "history"), ("dates", "when"), ("ignore", "extra")]:
        assert re.search(rf"{role} \(.*\):\n +{columns}\n", error)
    assert "serial" not in error
    kinds = dict.fromkeys(["user", "item", "code", "new", "when_hour", "when_weekday"], "category")
    assert json.loads(out)["kinds"] == kinds | {"serial": "bucket", "price": "bucket", "history": "multi"}


def test_flags_and_a_config_file_name_the_same_roles(cli, tmp_path):
    source, config = save(tmp_path / "in.csv", ROWS), tmp_path / "roles.yaml"
    config.write_text(
        "label: NEW\ncategorical: [item, price, 'c*']\nmulti: history\nignore: '*'\nshare: [[item, history]]\n"
    )
    flags = ["--label", "new", "--categorical", "item,price", "--categorical", "code", "--multi", "history"]
    flags += ["--ignore", "*", "--share", "item,history", "--separator", "|"]
    assert cli("prepare", "table", source, *flags, "--out", tmp_path / "a")[0] == 0
    schema = prepare("table", source, tmp_path / "b", config=config)
    assert [field.name for field in schema.fields] == ["item", "code", "price", "history"]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_any_column_name_is_safe(tmp_path):
    names = ["../../up", "a/b", "a_b", "A_B", "label", "Label", WEIGHT, "with space", "é" * 200, "when_hour", "{}"]
    rows = [
        {"y": n % 2, "serial": n, "when": "2024-03-13"} | {name: f"v{at}" for at, name in enumerate(names)}
        for n in range(20)
    ]
    source, data = save(tmp_path / "in.csv", rows), tmp_path / "in" / "data"
    schema = prepare("table", source, data, label="y", **SERIAL)
    fields = {field.raw_column: field.name for field in schema.fields}
    found = decoded(data)
    assert [row["label"] for row in found] == [n % 2 for n in range(20)]
    assert [found[0][fields[name]] for name in names] == [f"v{at}" for at in range(len(names))]
    assert fields["when_hour"] == "when_hour"
    assert len({path.name.casefold() for path in (data / "vocabularies").iterdir()}) == len(names) + 2
    assert [path for path in tmp_path.rglob("*.parquet") if data not in path.parents] == []


SCALES = {
    "propensities": lambda rng: rng.random(1000) / 100,
    "prices": lambda rng: rng.lognormal(3, 3, 1000),
    "latitudes": lambda rng: 40.5 + rng.permutation(1000) / 10_000,
    "losses": lambda rng: -1e12 * rng.random(1000),
}


@pytest.mark.parametrize("scale", SCALES)
def test_numbers_of_any_scale_fill_their_buckets_evenly(prepared, scale):
    numbers = SCALES[scale](np.random.default_rng(0))
    rows = [{"label": n % 2, "n": n, "x": float(x)} for n, x in enumerate(numbers)]
    _, found = prepared(rows, numeric="x", ratios="1,0,0", min_count=1)
    buckets = {int(row["n"]): row["x"] for row in found}
    assert [buckets[n] for n in np.argsort(numbers)] == [1 + n // 100 for n in range(1000)]


@pytest.mark.parametrize(("usual", "rare"), [(0, 0.5), (1, 0.5)])
def test_a_rare_number_is_told_from_the_usual_one(prepared, usual, rare):
    numbers = [usual] * 196 + [rare] * 2 + [None, math.nan]
    rows = [{"label": n % 2, "x": x} for n, x in enumerate(numbers)]
    schema, found = prepared(rows, ratios="1,0,0")
    assert Counter(row["x"] for row in found) == {0: 2, 1 + (usual > rare): 196, 2 - (usual > rare): 2}
    assert schema.fields[0].size == 3
    _, found = prepared(rows, ratios="1,0,0", dense="vector")
    assert Counter(row["x"] for row in found) == {0: 2, 0.5 + (usual > rare) / 2: 196, 1 - (usual > rare) / 2: 2}


@pytest.mark.parametrize("split", ["random", "time"])
def test_held_out_rows_shape_nothing(prepared, tmp_path, monkeypatch, split):
    monkeypatch.setattr(fitting, "QUANTILE_SAMPLE_ROWS", 280)
    _, found = prepared(ROWS, time="when", split=split, **SERIAL)
    odd = {"price": 9e9, "item": 1000, "history": [1000], "label": 1}
    rows = [row if stored["split"] == "train" else row | odd for row, stored in zip(ROWS, found, strict=True)]
    outcomes = []
    for version in (ROWS, rows):
        schema, _ = prepared(version, time="when", split=split)
        outcomes.append((schema.fields, contents(tmp_path / "data" / "train")))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("sample", [100, 1000])
@pytest.mark.parametrize("as_number", [False, True])
def test_a_split_by_time_trains_on_the_past(prepared, small_pieces, monkeypatch, sample, as_number):
    monkeypatch.setattr(splitters, "TIME_SAMPLE_ROWS", sample)
    rows = changed(ROWS, when=lambda when: int(when.timestamp())) if as_number else ROWS
    schema, found = prepared(rows, time="when", **SERIAL)
    times = [[r["when"] for r, s in zip(rows, found, strict=True) if s["split"] == split] for split in SPLITS]
    assert all(max(earlier) < min(later) for earlier, later in pairwise(times))
    assert [len(part) for part in times] == pytest.approx([240, 30, 30], abs=3 if sample > len(rows) else 25)
    assert {f.part for f in schema.fields if f.column == "when"} == (set() if as_number else {"hour", "weekday"})


def test_few_times_still_fill_each_split(prepared):
    rows = [{"label": n % 2, "item": 1, "day": max(0, n - 97)} for n in range(100)]
    for ratios, expected in [("8,1,1", [98, 1, 1]), ("1,0,1", [98, 0, 2]), ("1,1,0", [98, 2, 0])]:
        schema, _ = prepared(rows, time="day", ratios=ratios)
        assert [schema.splits[split].rows for split in SPLITS] == expected
    with pytest.raises(UserError, match=r"too few different times \(2\).*--split random"):
        prepared(rows[:99], time="day")


@pytest.mark.parametrize(
    ("given", "expected"), [(["valid", "test"], [200, 60, 40]), (["valid"], [200, 60, 0]), (["test"], [180, 20, 40])]
)
def test_ready_made_splits(prepared, small_pieces, tmp_path, given, expected):
    held_out = changed(ROWS[200:], item=lambda item: "only here")
    files = {"valid": save(tmp_path / "v.parquet", held_out[:60]), "test": save(tmp_path / "t.jsonl", held_out[60:])}
    schema, found = prepared(ROWS[:200], **{split: files[split] for split in given}, **SERIAL)
    assert [schema.splits[split].rows for split in SPLITS] == expected
    later = [(row["split"], row["item"]) for row in found if row["serial"] >= 200]
    assert later == [(split, UNSEEN) for split in given for _ in range({"valid": 60, "test": 40}[split])]


def test_ready_made_splits_of_criteo_replace_a_protocols_folds(cli, raw, tmp_path):
    lines = raw.read_text().splitlines(keepends=True)
    for name, part in {"a": lines[:2000], "b": lines[2000:2300], "c": lines[2300:]}.items():
        (tmp_path / name).write_text("".join(part))
    words = ["prepare", "criteo", tmp_path / "a", "--protocol", "bars", "--json"]
    out = cli(*words, "--valid", tmp_path / "b", "--test", tmp_path / "c", "--out", tmp_path / "all")[1]
    assert json.loads(out)["splits"] == {"train": 2000, "valid": 300, "test": 700}
    cli(*words, "--split", "random", "--ratios", "1,0,0", "--out", tmp_path / "alone")
    assert read_split(tmp_path / "all", "train") == read_split(tmp_path / "alone", "train")
    assert "given twice" in cli(*words, "--test", tmp_path / "a", "--out", tmp_path / "leak")[2]


def test_avazu(tmp_path):
    rows = [
        {"id": 2**64 - 1 - n, "click": n % 2, "hour": 14102100 + n % 3 * 111, "serial": n, "C1": 1005, "ip": "1e5"}
        for n in range(30)
    ]
    schema = prepare("avazu", save(tmp_path / "train.gz", rows), tmp_path / "data", min_count=1, **SERIAL)
    assert [field.name for field in schema.fields] == ["serial", "hour_hour", "hour_weekday", "C1", "ip"]
    assert [row["split"] for row in decoded(tmp_path / "data")] == [*SPLITS] * 10
    prepare("avazu", tmp_path / "train.gz", tmp_path / "random", split="random", **SERIAL)
    for row, stored in zip(rows, decoded(tmp_path / "random"), strict=True):
        time = datetime.strptime(str(row["hour"]), "%y%m%d%H")
        assert (stored["hour_hour"], stored["hour_weekday"]) == (str(time.hour), time.strftime("%a"))


def test_avazu_splits_by_time_wherever_it_can(tmp_path):
    rows = [{"id": n, "click": n % 2, "hour": 14102100 + n // 10, "device_ip": n // 2} for n in range(100)]
    whole, head = save(tmp_path / "whole.csv", rows), save(tmp_path / "head.csv", rows[:20])
    assert prepare("avazu", whole, tmp_path / "a", session="device_ip").split_name == "time-session"
    assert prepare("avazu", head, tmp_path / "b").split_name == "random"
    with pytest.raises(UserError, match="too few different times"):
        prepare("avazu", head, tmp_path / "c", split="time")


def test_a_petastorm_store_is_read_without_unpickling(tmp_path, monkeypatch):
    """The rows are those of petastorm_store/write_store.py."""
    for name in ("pickle.load", "pickle.loads", "pickle.Unpickler"):
        monkeypatch.delattr(name)
    settings = {"label": "click", "dense": "raw", "dense_transform": "none", "ratios": "1,0,0"}
    prepare("table", STORE, tmp_path, **settings)
    assert without(sorted(decoded(tmp_path), key=lambda row: row["taste_0"]), "split") == [
        {
            "label": n % 2,
            "day": str(n // 12),
            "user": str(2**53 + n % 3) if n % 5 else None,
            "site": f"site {n % 4}",
            "seen": [str(2**53 + k) for k in range(n % 4 if n % 7 else 0)],
            "tags": ["a", "naïve"][: 1 + n % 2],
            "taste_0": n / 2,
            "taste_1": -n / 4,
        }
        for n in range(24)
    ]


def test_one_long_list_does_not_widen_the_other_rows(tmp_path):
    rows = [{"label": n % 2, "history": [n % 7] * (50_000 if n == 5 else 1)} for n in range(20_000)]  # 4 GB if padded
    code = """if True:
        import re, sys, pathlib, rec_dist
        rec_dist.prepare("table", sys.argv[1], sys.argv[2], ratios="1,0,0")
        print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    """
    words = [save(tmp_path / "in.parquet", rows), tmp_path / "data"]
    assert int(subprocess.check_output([sys.executable, "-c", code, *words])) < 600_000
    assert Counter(len(row["history"]) for row in decoded(tmp_path / "data")) == {1: 19_999, 50_000: 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "clik"}, "no column clik; the columns are label, serial.*--label"),
        ({"numeric": "prize"}, "no column prize"),
        ({"numeric": "item", "categorical": "item"}, "item cannot be both categorical and --numeric"),
        ({"categorical": "label"}, "label cannot be both the label"),
        ({"weight": "label"}, "label cannot be both the label"),
        ({"multi": "item"}, "column item: say what parts its ids with --separator"),
        ({"share": "item,price"}, "price must be categorical or multi"),
        ({"share": ["item,history", "item,user"]}, "in one group only"),
        ({"share": "item"}, "two columns or more"),
        ({"split": "time"}, "--time"),
        ({"ignore": "*"}, "no field with a table"),
        ({"ignore": "*", "numeric": "price", "dense": "raw"}, "no field with a table"),
        ({"ignore": "when", "hash_buckets": 9, "min_count": 3}, "min_count has no effect"),
        ({"test": "t.csv", "ratios": "8,1,1"}, "ready-made takes a share of 0"),
        ({"protocol": "bars"}, "unknown setting 'protocol'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(prepared, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        prepared(ROWS[:20], **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
