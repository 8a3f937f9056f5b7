"""The splits of click logs, against what their definitions say of each row."""

from collections import defaultdict
from datetime import date, datetime, timedelta
from itertools import combinations

import numpy as np
import pytest
from logs import numbers_by_split, prepared, values_by_split, visits
from samples import contents, read_split
from tables import changed, save, sparse_lines

from rec_dist import UserError, prepare
from rec_dist.core.progress import Message
from rec_dist.core.schema import GROUP, ROW, SPLITS, Schema
from rec_dist.data.reader import Reader
from rec_dist.preparation import click_logs, text
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import Parser

MAY = datetime(2024, 5, 1)
DATED = changed(visits(), tick=lambda tick: MAY + timedelta(hours=tick))


def in_small_pieces(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(click_logs, "BUCKET_ROWS", 128)
    monkeypatch.setattr(click_logs, "GROUP_ROWS", 16)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("split", ["time", "time-session"])
@pytest.mark.parametrize("gap", [0, 7])
def test_cuts_and_gaps_place_each_row_as_a_loop_does(tmp_path, monkeypatch, seed, split, gap):
    in_small_pieces(monkeypatch)
    rows, cuts, events = visits(seed=seed), (200, 250), []
    settings = {"time": "tick", "session": "visit", "split": split, "cuts": "200,250"} | ({"gap": gap} if gap else {})
    data = prepared(tmp_path, rows, report=events.append, **settings)
    units, expected = defaultdict(list), [[], [], []]
    for n, row in enumerate(rows):
        units[row["visit"] if row["visit"] and split == "time-session" else n].append(n)
    for numbers in units.values():
        ticks = [rows[n]["tick"] for n in numbers]
        if not any(min(ticks) < cut and max(ticks) >= cut - gap for cut in cuts):
            expected[sum(ticks[0] >= cut for cut in cuts)] += numbers
    assert list(map(sorted, numbers_by_split(data))) == list(map(sorted, expected))
    periods = [(min(ticks), max(ticks)) for ticks in values_by_split(data, rows, "tick")]
    assert [part.period for part in Schema.load(data).splits.values()] == periods
    told = [e.text.split()[2] for e in events if isinstance(e, Message) and e.text.startswith("left out")]
    assert sum(map(int, told)) == len(rows) - sum(map(len, expected))


@pytest.mark.parametrize(
    ("settings", "column"),
    [
        ({"session": "visit"}, "visit"),
        ({"user": "member"}, "member"),
        ({"split": "user", "group": "member"}, "member"),
        ({"split": "user", "group": "item", "user": "member"}, "member"),
    ],
)
def test_sessions_and_users_stay_whole_at_the_ratios(tmp_path, settings, column):
    rows, tests = visits(), []
    for seed in range(2):
        parts = values_by_split(prepared(tmp_path, rows, seed=seed, ratios="6,2,2", **settings), rows, column)
        assert all(set(some) & set(others) <= {None} for some, others in combinations(parts, 2))
        assert sum(map(len, parts)) == 600
        assert list(map(len, parts)) == pytest.approx([360, 120, 120], abs=25)
        tests.append(set(parts[2]))
    assert tests[0] != tests[1]


def test_a_user_column_is_known_by_its_usual_name(tmp_path):
    rows = [{"label": n % 2, "User_ID": n % 10} for n in range(100)]
    assert [len(set(part)) for part in values_by_split(prepared(tmp_path, rows, split="user"), rows, "User_ID")] == [
        8,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("settings", "name", "fields"),
    [
        ({}, "random", "tick visit member item"),
        ({"time": "tick"}, "time", "visit member item"),
        ({"session": "visit"}, "session", "tick member item"),
        ({"session": "visit", "categorical": "visit"}, "session", "tick visit member item"),
        ({"time": "tick", "session": "visit", "group": "member"}, "time-session", "member item"),
        ({"time": "tick", "session": "visit", "split": "random"}, "random", "visit member item"),
        ({"time": "tick", "test": visits(50)}, "given", "visit member item"),
        ({"session": "visit", "valid": visits(50)}, "given", "tick member item"),
        ({"time": "tick", "valid": visits(50), "cuts": 250}, "time", "visit member item"),
    ],
)
def test_named_columns_choose_the_split(tmp_path, settings, name, fields):
    schema = Schema.load(prepared(tmp_path, visits(), **settings))
    assert (schema.split_name, [field.name for field in schema.fields]) == (name, fields.split())


@pytest.mark.parametrize("cuts", ["2024-05-09,2024-05-11 00:00", [date(2024, 5, 9), datetime(2024, 5, 11)]])
@pytest.mark.parametrize("gap", ["12h", "0.5d", "720 m"])
def test_cuts_may_be_dates(tmp_path, cuts, gap):
    train, valid, test = values_by_split(prepared(tmp_path, DATED, time="tick", cuts=cuts, gap=gap), DATED, "tick")
    times = sorted(row["tick"] for row in DATED)
    assert sorted(train) == [time for time in times if time < datetime(2024, 5, 8, 12)]
    assert sorted(valid) == [time for time in times if datetime(2024, 5, 9) <= time < datetime(2024, 5, 10, 12)]
    assert sorted(test) == [time for time in times if datetime(2024, 5, 11) <= time]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "session"}, "named with --session"),
        ({"split": "time-session", "session": "visit"}, "named with --time"),
        ({"split": "user"}, "named with --group or --user"),
        ({"user": "member", "time": "tick"}, "setting user has no effect"),
        ({"session": "label"}, "both the label and the session"),
        ({"group": "nobody"}, "there is no column nobody"),
        ({"gap": "1d"}, "named with --time"),
        ({"time": "tick", "split": "random", "gap": "1d"}, "setting gap has no effect"),
        ({"time": "tick", "gap": "1d", "valid": DATED[:9]}, "setting gap has no effect"),
        ({"time": "tick", "gap": 3}, "expected a duration such as"),
        ({"time": "item", "gap": "3d"}, "the times are plain numbers"),
        ({"time": "tick", "gap": "3d"}, "no valid rows are left.*shorter gap"),
        ({"time": "tick", "session": "member"}, "of 600 rows are in sessions that last past a cut"),
        ({"time": "tick", "cuts": "2024-05-09"}, "first time of valid and, after a comma, of test"),
        ({"time": "tick", "cuts": "2024-05-09,2024-05-03"}, "must come before"),
        ({"time": "tick", "cuts": "2024-05-09,soon"}, "setting cuts: expected a date.*'soon'"),
        ({"time": "tick", "cuts": "2024-05-09,2025-01-01"}, "no test rows are left of those from 2024-05-01"),
        ({"time": "tick", "cuts": "2024-05-09,2024-05-11", "ratios": "8,1,1"}, "choose one"),
    ],
)
def test_splits_that_cannot_be_made_are_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        prepared(tmp_path, DATED, **settings)
    assert not (tmp_path / "data").exists()


def test_too_few_sessions_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"too few different sessions \(2\)"):
        prepared(tmp_path, changed(visits(), visit=lambda name: len(name) % 2), session="visit")


def test_formats_without_times_go_by_the_order_of_rows(tmp_path, raw, monkeypatch):
    in_small_pieces(monkeypatch)
    (tmp_path / "in.svm").write_text("".join(sparse_lines("libsvm")))
    prepare("libsvm", tmp_path / "in.svm", tmp_path / "svm", split="time")
    assert list(map(sorted, numbers_by_split(tmp_path / "svm"))) == [
        [*range(160)],
        [*range(160, 180)],
        [*range(180, 200)],
    ]
    with pytest.raises(UserError, match="this format has no times"):
        prepare("criteo", raw, tmp_path / "data", time="I1")


def test_criteo_goes_by_the_days_in_its_files_names(tmp_path, raw):
    lines = raw.read_text().splitlines(keepends=True)
    (tmp_path / "days").mkdir()
    for day in range(12):
        (tmp_path / f"days/day_{day}").write_text("".join(lines[20 * day :][:20]))
    schema = prepare("criteo", tmp_path / "days", tmp_path / "data", time="day", cuts="9,11")
    assert [(part.period, part.rows) for part in schema.splits.values()] == [
        ((0, 8), 180),
        ((9, 10), 40),
        ((11, 11), 20),
    ]
    with pytest.raises(UserError, match=r"day_11 is read before .*day_2: .* --time day"):
        prepare("criteo", tmp_path / "days", tmp_path / "other", split="time")
    with pytest.raises(UserError, match="--time day needs names such as"):
        prepare("criteo", raw, tmp_path / "other", time="day")


def test_a_published_protocol_keeps_its_split(tmp_path, raw):
    schema = prepare("criteo", raw, tmp_path / "data", protocol="bars", time="row", group="c9")
    assert (schema.split_name, schema.source.group) == ("folds", "C9")


def test_the_result_does_not_depend_on_the_blocks(tmp_path, monkeypatch):
    rows, settings = visits(6000), {"time": "tick", "session": "visit", "group": "member"}
    whole = contents(prepared(tmp_path, rows, **settings))
    monkeypatch.setattr(text, "BLOCK_BYTES", 9000)
    assert contents(prepared(tmp_path, rows, **settings)) == whole


def test_identity_follows_the_rows_and_nothing_else(tmp_path):
    def identity(rows, **settings):
        return Schema.load(prepared(tmp_path, rows, **{"time": "tick"} | settings)).splits["test"].identity

    rows, given = visits(), visits(80, seed=1)
    usual = identity(rows)
    assert (
        identity(rows, seed=5, hash_buckets=7) == identity(rows, ignore="member", numeric="item", min_count=3) == usual
    )
    assert identity(rows, test=given) == identity(rows[:300], test=given)
    relabelled = changed(rows, label=lambda label: 1 - label)
    assert len({usual, identity(relabelled), identity(rows, ratios="7,1,2"), identity(rows, split="random")}) == 4


def test_other_rows_with_the_same_labels_contradict(tmp_path):
    def split(rows, **settings):
        return Schema.load(prepared(tmp_path, rows, **settings)).splits["test"]

    rows = visits()
    usual, other = split(rows), split(changed(rows, item=lambda item: item + 1))
    assert usual.identity == other.identity
    assert usual.contradicts(other)
    for settings in (
        {"ignore": "member", "numeric": "item", "min_count": 9},
        {"hash_buckets": 7},
        {"multi": "visit", "separator": "v"},
    ):
        assert not usual.contradicts(split(rows, **settings))
    assert not usual.contradicts(split([row | {"more": n} for n, row in enumerate(rows)]))


def test_evaluation_gets_each_rows_number_and_group(tmp_path, monkeypatch):
    in_small_pieces(monkeypatch)
    rows = visits()
    data = prepared(tmp_path, rows, group="member", ignore="member")
    schema = Schema.load(data)
    parser = Parser(schema.source, schema.fields, labelled=True)
    blocks = parser.blocks(RawFiles.find([save(tmp_path / "again.parquet", rows)]))
    groups = np.concatenate([parser.parse(block).targets[GROUP] for block in blocks])
    pairs = set(zip(groups, (row["member"] for row in rows), strict=True))
    assert len(pairs) == len(set(groups)) == len({row["member"] for row in rows})
    assert min(pairs, key=lambda pair: pair[0]) == (0, None)
    for split, numbers in zip(SPLITS, numbers_by_split(data), strict=True):
        assert read_split(data, split)["label"].to_pylist() == [rows[n]["label"] for n in numbers]
        readers = [Reader(data, schema, split, 25, rank, 2, seed=None) for rank in range(2)]
        batches = [batch for reader in readers for batch in reader.batches(0, reader.steps_per_epoch)]
        found = [row for b in batches for row in zip(b[ROW], b[GROUP], b["label"], strict=True) if row[0] != -1]
        assert sorted(found) == [(n, groups[n], rows[n]["label"]) for n in sorted(numbers)]
    assert not {ROW, GROUP} & next(Reader(data, schema, "train", 25, 0, 1, seed=0).batches(0, 1)).keys()
