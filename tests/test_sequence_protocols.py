"""Filtering, ids, order and splits of users' histories, against plain loops."""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from behaviour import (
    as_rows,
    content,
    interactions,
    naive_histories,
    naive_items,
    stored,
    stored_categories,
    stored_items,
    vocabulary,
)
from tables import changed, save

import rec_dist
from rec_dist.core.errors import UserError
from rec_dist.preparation.encoding import Encoder
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import Parser

LOG = interactions()


@pytest.fixture
def prepare(tmp_path):
    def call(rows=None, name="log.csv", out="data", **settings):
        raw = save(tmp_path / name, rows or as_rows(LOG))
        return rec_dist.prepare("interactions", raw, tmp_path / out, **settings), tmp_path / out

    return call


def samples(schema):
    return [split.rows for split in schema.splits.values()]


def test_din_validates_on_the_last_item_but_one(prepare):
    schema, data = prepare(protocol="din")
    expected = naive_items(LOG)
    assert stored(data) == {user: (items[:-2], items[-2:-1], items[-1:]) for user, items in expected.items()}
    lengths = list(map(len, expected.values()))
    pairs = [sum(len(range(1, n - 2)) for n in lengths), sum(n > 2 for n in lengths), sum(n > 1 for n in lengths)]
    assert samples(schema) == [2 * count for count in pairs]


def test_the_published_electronics_recipe_has_no_validation(prepare):
    schema, data = prepare(config="electronics-prepare")
    expected = naive_items(LOG)
    assert stored(data) == {user: (items[:-1], [], items[-1:]) for user, items in expected.items()}
    assert samples(schema)[:2] == [2 * sum(len(range(1, len(items) - 1)) for items in expected.values()), 0]


@pytest.mark.parametrize("least", [5, 8])
def test_comirec_filters_items_then_users_and_holds_users_out_whole(prepare, least):
    schema, data = prepare(config="books-prepare", min_count=least)
    expected, counts = naive_items(LOG, least), Counter(item for _, item, _ in LOG)
    assert stored_items(data) == expected
    assert [counts[item] for item in vocabulary(data)] == sorted(n for n in counts.values() if n >= least)[::-1]
    users = [[user for user, parts in stored(data).items() if parts[split]] for split in range(3)]
    valid, test = len(expected) * 8 // 10, len(expected) * 9 // 10
    assert list(map(len, users)) == [valid, test - valid, len(expected) - test]
    assert samples(schema) == [sum(len(expected[user]) - 4 for user in users[0]), len(users[1]), len(users[2])]


def test_only_the_seed_changes_which_users_are_held_out(prepare, monkeypatch):
    first, other = (prepare(protocol="comirec", seed=seed, out=str(seed))[1] for seed in (0, 1))
    monkeypatch.setattr("rec_dist.preparation.text.BLOCK_BYTES", 1000)
    assert content(prepare(protocol="comirec")[1]) == content(first)
    assert stored(first) != stored(other)
    assert stored_items(first) == stored_items(other)


@pytest.mark.parametrize(("protocol", "least"), [("din", 1), ("comirec", 5)])
def test_a_split_by_time_cuts_once_and_counts_only_the_past(prepare, protocol, least):
    _, data = prepare(protocol=protocol, split="time", ratios="6,2,2")
    times = sorted({time for _, _, time in LOG})
    valid, test = (min(times, key=lambda t: abs(sum(row[2] < t for row in LOG) - s * len(LOG))) for s in (0.6, 0.8))
    past = [row for row in LOG if row[2] < valid]
    periods = [(0, valid), (valid, test), (test, 2**40)]
    assert stored(data) == {
        user: tuple([item for item, time in pairs if start <= time < stop] for start, stop in periods)
        for user, pairs in naive_histories(LOG, least, past).items()
    }
    future = [(user, item, time) if time < valid else (LOG[0][0], "new", time) for user, item, time in LOG]
    _, other = prepare(as_rows(future), out="other", protocol=protocol, split="time", ratios="6,2,2")
    assert vocabulary(other) == vocabulary(data)
    assert [(user, parts[0]) for user, parts in stored(other).items()] == [(u, p[0]) for u, p in stored(data).items()]


@pytest.mark.parametrize("name", ["log.tsv.gz", "log.jsonl", "log.parquet"])
@pytest.mark.parametrize("as_dates", [False, True])
def test_every_table_format_gives_the_same_histories(prepare, name, as_dates):
    rows = changed(as_rows(LOG), time=lambda time: datetime.fromtimestamp(time, UTC) if as_dates else time)
    assert stored_items(prepare(rows, name, protocol="din")[1]) == naive_items(LOG)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_large_ids_stay_apart(prepare, name):
    rows = [{"who": 2**53 + n % 2, "what": 2**60 + n, "when": -n} for n in range(10)]
    _, data = prepare(rows, name, protocol="din", user="who", item="what", time="when", split="last")
    assert stored_items(data) == {str(2**53 + u): [str(2**60 + n) for n in range(8 + u, -1, -2)] for u in (0, 1)}


def test_items_without_a_category_are_counted(prepare, tmp_path):
    items, messages = sorted({item for _, item, _ in LOG}), []
    given = {item: f"shelf, {item[-1]}" for item in items[5:]}
    listed = {"other": "unused"} | dict.fromkeys(items[2:5], "") | given
    table = save(tmp_path / "items.csv", [{"ItemID": item, "kind": kind} for item, kind in listed.items()])
    schema, data = prepare(protocol="din", items=table, category="kind", report=messages.append)
    assert stored_categories(data) == {item: given.get(item) for item in items}
    assert schema.sequences.category.size == 10 + 2
    assert f"5 of {len(items)} items have no category: 2 are not in {table}, and 3 have" in str(messages)


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet", "pandas.csv"])
def test_rows_to_score_get_the_ids_of_preparing(prepare, tmp_path, name):
    schema, data = prepare(protocol="din")
    (a, b, c), unseen = vocabulary(data)[:3], schema.fields[0].size - 1
    rows = [{"item": c, "history": [b, a]}, {"item": "new", "history": []}, {"item": a, "history": ["new", "", c]}]
    raw = save(tmp_path / name, changed(rows, history=str) if name == "pandas.csv" else rows)
    parser = Parser(schema.source, schema.fields, labelled=False)
    [block] = parser.blocks(RawFiles.find([raw]))
    columns = Encoder(data, schema.fields)(parser.parse(block).features)
    assert columns["item"].tolist() == [3, unseen, 1]
    assert columns["history"].to_pylist() == [[2, 1], [], [unseen, 0, 3]]


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (LOG, {}, "--protocol din"),
        (LOG, {"protocol": "bars"}, "setting protocol=bars"),
        (LOG, {"protocol": "din", "ratios": "8,1,1"}, "ratios has no effect"),
        (LOG, {"protocol": "comirec", "split": "time", "seed": 1}, "seed has no effect"),
        (LOG, {"protocol": "din", "text_files": "book"}, "needs split=user"),
        (LOG, {"protocol": "din", "category": "kind"}, "--items"),
        (LOG, {"protocol": "din", "test": "test.csv", "split": "last"}, "no --valid or --test"),
        (LOG, {"protocol": "din", "user": "item_id"}, "must be different columns"),
        (LOG, {"protocol": "din", "separator": "B"}, "holds 'B'"),
        (LOG, {"protocol": "comirec", "min_count": 1000}, "lower --min-count"),
        ([("u", n, 7) for n in range(9)], {"protocol": "din", "split": "time"}, "too few different times"),
        ([(n % 3, n, n) for n in range(9)], {"protocol": "din"}, "no training sample"),
        ([(n % 2, n % 3, n) for n in range(12)], {"protocol": "din"}, "no negative"),
        ([*LOG[:3], ("", "i", 1)], {"protocol": "din"}, "log.csv, line 5, column user_id: expected an id"),
        ([*LOG[:3], ("u", "i", "")], {"protocol": "din"}, "log.csv, line 5, column time: .* needs each row's time"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(prepare, tmp_path, log, settings, message):
    with pytest.raises(UserError, match=message):
        prepare(as_rows(log), **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_column_is_never_picked_from_two_usual_names(prepare):
    with pytest.raises(UserError, match="--time, among time, date"):
        prepare([row | {"date": 1} for row in as_rows(LOG)], protocol="din")


def test_grocery_needs_no_column_names_and_keeps_its_published_split(real, cli, tmp_path):
    files = [real / "grocery" / name for name in ("train.csv.gz", "dev.csv", "test.csv")]
    items = ["--items", real / "grocery/item_meta.csv.gz"]
    status, output, _ = cli("prepare", "interactions", *files, *items, "--protocol", "din", "--out", tmp_path, "--json")
    summary = json.loads(output)
    assert (status, summary["interactions"], summary["rows"]) == (0, 151_254, 2 * (151_254 - summary["users"]))
    parts = stored(tmp_path)
    for split in (1, 2):
        rows = (line.split(",") for line in files[split].read_text().splitlines()[1:])
        assert {user: [item] for user, item, _ in rows} == {user: own[split] for user, own in parts.items()}
    assert None not in stored_categories(tmp_path).values()
