"""Splits of interactions by time and session, and their audit, against plain loops."""

import json
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
from behaviour import as_rows, interactions, stored
from tables import save

import rec_dist
from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.data.events import Events
from rec_dist.data.histories import Histories
from rec_dist.data.vocabularies import load_vocabulary


def visits(seed=0):
    """Sessions of five interactions in five hours, which overlap one another. No two rows have one time."""
    rng = np.random.default_rng(seed)
    return [
        {"user_id": f"u{user}", "item_id": f"i{rng.integers(60)}", "time": 4000 * n + 3600 * step + 1, "sid": f"s{n}"}
        for n, user in enumerate(rng.integers(25, size=160))
        for step in range(5)
    ]


ROWS = visits()


@pytest.fixture
def prepare(tmp_path):
    def call(rows=ROWS, out="data", kind="interactions", **settings):
        for name in settings.keys() & {"valid", "test", "triples", "links"}:
            settings[name] = save(tmp_path / f"{out}-{name}.csv", settings[name])
        settings = {"protocol": "din"} | settings if kind != "kgat" else settings
        rec_dist.prepare(kind, save(tmp_path / f"{out}.csv", rows), tmp_path / out, **settings)
        return tmp_path / out

    return call


def events(data):
    """Each user's three parts, as (item, time, session)."""
    schema = Schema.load(data)
    times, sessions = Events.load(data, schema.sequences)
    names = [None] if sessions is None else [None, *load_vocabulary(data, schema.sequences.session).to_pylist()]
    details = zip(times, [None] * len(times) if sessions is None else [names[n] for n in sessions], strict=True)
    return {user: [[(item, *next(details)) for item in part] for part in parts] for user, parts in stored(data).items()}


def by_split(data):
    return [sorted((user, *event) for user, parts in events(data).items() for event in parts[n]) for n in range(3)]


def counts(data):
    return {finding.kind: finding.count for finding in rec_dist.audit(data).findings}


def notes(data):
    return {note.kind: note.values for note in rec_dist.audit(data).notes}


def naive_counts(data):
    train, valid, test = by_split(data)
    found = Counter(
        time=sum(row[2] > min(other[2] for other in valid + test) for row in train),
        session=len({row[3] for row in train} & {row[3] for row in valid + test} - {None}),
    )
    own_part_too = Schema.load(data).sequences.protocol == "din"
    for parts in events(data).values():
        for split in (1, 2):
            earlier = [event[:2] for part in parts[:split] for event in part]
            for at, (item, time, _) in enumerate(parts[split]):
                history = earlier + [event[:2] for event in parts[split][:at] if own_part_too]
                found["duplicate"] += (item, time) in earlier
                found["target"] += (item, time) in history or any(other > time for _, other in history)
    return dict(+found)


@pytest.mark.parametrize("protocol", ["din", "comirec"])
@pytest.mark.parametrize(
    ("split", "copies", "kinds"),
    [
        ("random", 0, "time session target"),
        ("random", 200, "time session duplicate target"),
        ("session", 0, "time target"),
        ("time", 0, "session"),
        ("time-session", 0, ""),
    ],
)
def test_findings_count_what_plain_loops_do(prepare, protocol, split, copies, kinds):
    data = prepare(ROWS + ROWS[: 4 * copies : 4], protocol=protocol, split=split, session="sid", min_count=1)
    assert counts(data) == naive_counts(data)
    assert list(counts(data)) == kinds.split()
    assert rec_dist.audit(data).split == split
    rows = {(row["user_id"], row["item_id"], row["time"], row["sid"]) for row in ROWS}
    assert all(set(part) <= rows and len(part) > 50 for part in by_split(data))
    assert all(part == sorted(part, key=lambda event: event[1]) for parts in events(data).values() for part in parts)


def test_sessions_stay_whole_on_one_side_of_the_cuts_and_their_gaps(prepare):
    data = prepare(session="sid", cuts="400000,500000", gap=9000)
    periods = [(0, 391_000), (400_000, 491_000), (500_000, 10**9)]
    inside = [{f"s{n}" for n in range(160) if start <= 4000 * n + 1 < stop - 4 * 3600} for start, stop in periods]
    train = [row for row in ROWS if row["sid"] in inside[0]]
    known = [row for row in ROWS if all(row[key] in {old[key] for old in train} for key in ("user_id", "item_id"))]
    expected = [sorted(tuple(row.values()) for row in known if row["sid"] in names) for names in inside]
    assert by_split(data) == expected
    times = [[row[2] for row in part] for part in expected]
    assert [split.period for split in Schema.load(data).splits.values()] == [(min(t), max(t)) for t in times]


def test_rows_without_a_session_are_each_their_own(prepare):
    data = prepare([row | {"sid": ""} for row in ROWS[:400]] + ROWS[400:], split="session")
    assert all(any(row[3] is None for row in part) for part in by_split(data))
    assert "session" not in counts(data)


@pytest.mark.parametrize(
    ("settings", "split"),
    [
        ({}, "last"),
        ({"protocol": "comirec"}, "user"),
        ({"time": "time"}, "time"),
        ({"gap": 10}, "time"),
        ({"session": "sid"}, "time-session"),
        ({"time": "time", "split": "no-valid"}, "no-valid"),
    ],
)
def test_naming_times_or_sessions_changes_the_default(prepare, settings, split):
    assert Schema.load(prepare(**settings)).split_name == split


def test_amazon_takes_cuts_as_dates(tmp_path):
    log, lines = interactions(), tmp_path / "ratings.csv"
    lines.write_text("".join(f"{user},{item},5,{time}\n" for user, item, time in log))
    settings = {"protocol": "comirec", "min_count": 1, "cuts": "2011-02-20,2011-03-01", "gap": "2d"}
    schema = rec_dist.prepare("amazon", lines, tmp_path / "data", **settings)
    days = [
        [str(datetime.fromtimestamp(t / 1e6, UTC).date()) for t in split.period] for split in schema.splits.values()
    ]
    assert days == [["2011-01-26", "2011-02-17"], ["2011-02-20", "2011-02-26"], ["2011-03-01", "2011-03-06"]]


@pytest.mark.parametrize("protocol", ["din", "comirec"])
def test_published_splits_report_their_overlap_without_failing(prepare, protocol):
    data = prepare(protocol=protocol)
    assert counts(data) == {}
    assert notes(data)["overlap"]["train"] == naive_counts(data)["time"] / len(by_split(data)[0])
    assert notes(data)["unseen"]["user"] == (protocol == "comirec")


def test_an_earlier_click_on_the_same_item_is_no_leak_but_a_copy_is(prepare):
    again = [row | {"time": row["time"] + 1} for row in ROWS]
    assert counts(prepare(ROWS + again)) == {}
    copied = prepare(ROWS + ROWS, "copied")
    assert counts(copied) == {"duplicate": 25, "target": 25}
    user, parts = next(iter(events(copied).items()))
    pair, time = f"user {user!r} with item {parts[2][0][0]!r}", f"at {parts[2][0][1]:.0f}"
    assert rec_dist.audit(copied).findings[0].examples[0] == f"{pair} in test {time} repeats {pair} in valid {time}"
    assert list(counts(prepare(ROWS + ROWS, "timed", split="time"))) == ["target"]


@pytest.mark.parametrize("seed", range(3))
def test_coarse_times_raise_no_alarm_over_chance_repeats(prepare, seed):
    data = prepare(as_rows(interactions(seed=seed)), split="time")
    assert naive_counts(data)["target"] > 0
    assert counts(data) == {}
    assert notes(data)["repeats"] == {"count": naive_counts(data)["target"]}


def test_ready_made_splits_are_kept_and_audited(prepare):
    rows = sorted(ROWS, key=lambda row: row["time"])
    clean = prepare(rows[:600], valid=rows[600:700], test=[*rows[700:], rows[-1] | {"item_id": "new"}])
    assert [len(part) for part in by_split(clean)] == [600, 100, 100]
    assert (rec_dist.audit(clean).split, counts(clean), notes(clean)["unseen"]) == ("given", {}, {"left_out": 1 / 201})
    leaky = prepare(rows[:700], "leaky", test=rows[590:])
    assert counts(leaky) == naive_counts(leaky)
    assert counts(leaky)["duplicate"] == 110


def test_a_split_that_filtering_empties_is_named(prepare):
    messages = []
    prepare(test=[ROWS[0] | {"user_id": "new"}], report=messages.append)
    assert "warning: that leaves test empty" in str(messages)


def test_a_splits_identity_follows_its_rows(prepare):
    def identities(out, rows=ROWS, **settings):
        schema = Schema.load(prepare(rows, out, cuts="400000,500000", **settings))
        return [split.identity for split in schema.splits.values()]

    first = identities("first", protocol="comirec")
    assert identities("reversed", ROWS[::-1], protocol="comirec") == first
    assert [a == b for a, b in zip(first, identities("short", ROWS[:-5], protocol="comirec"), strict=True)] == [1, 1, 0]
    assert identities("din", seed=1)[2] != identities("other-negatives", seed=2)[2]


def test_training_reads_no_times(prepare):
    data = prepare()
    (data / "histories/events.parquet").unlink()
    assert len(Histories.load(data, Schema.load(data)).items) == len(ROWS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "last", "gap": 5}, "gap has no effect"),
        ({"cuts": "1e9,2e9"}, "no valid rows are left of those from 1 to 650401"),
        ({"gap": "2d"}, "the times are plain numbers"),
        ({"session": "visit"}, "there is no column visit"),
        ({"test": ROWS, "ratios": "8,1,1"}, "takes a share of 0"),
        ({"valid": ROWS, "test": ROWS, "split": "time"}, "leave nothing to split"),
        ({"kind": "amazon", "split": "session"}, "needs a column of sessions"),
        ({"kind": "sequences", "split": "random"}, "needs times"),
        ({"kind": "sequences", "test": ROWS}, "take no --valid or --test"),
    ],
)
def test_splits_that_cannot_work_are_refused(prepare, settings, message):
    with pytest.raises(UserError, match=message):
        prepare(**settings)


TRIPLES = [{"head": f"i{n}", "relation": "is", "tail": f"kind{n % 3}"} for n in range(60)]


@pytest.mark.parametrize(
    ("settings", "split", "kinds"),
    [
        ({}, "random", []),
        ({"session": "sid"}, "session", []),
        ({"time": "time", "session": "sid"}, "time-session", []),
        ({"time": "time", "session": "sid", "split": "random"}, "random", ["time", "session"]),
    ],
)
def test_a_graphs_own_splits_hold_no_held_out_edge(prepare, settings, split, kinds):
    audit = rec_dist.audit(prepare(kind="kgat", triples=TRIPLES, **settings))
    assert (audit.split, audit.kinds) == (split, kinds)
    assert ("unchecked" in {note.kind for note in audit.notes}) == ("time" not in settings)


def test_held_out_edges_are_found_also_through_a_shared_entity(prepare):
    def rows(*pairs):
        return [{"user": pair[0], "item": pair[1]} for pair in pairs]

    links = [{"item": item, "entity": entity} for item, entity in {"a": "i1", "b": "i1", "c": "i2"}.items()]
    settings = {"kind": "kgat", "triples": TRIPLES, "links": links, "valid": rows("Xz")}
    train = rows("Xa", "Xd", "Yc", "Zd")
    clean = prepare(train, "clean", test=rows("Yb", "Xc", "Xy", "Wa"), **settings)
    assert (counts(clean), notes(clean)["unseen"]) == ({}, {"user": 1 / 5, "item": 3 / 5})
    leaky = prepare(train, test=rows("Xb", "Zd", "Yb", "Xz"), **settings)
    assert counts(leaky) == {"duplicate": 2, "graph": 2}
    assert rec_dist.audit(leaky).findings[1].examples == (
        "user 'X' with item 'b' in test has the entity of user 'X' with item 'a' in train",
        "user 'Z' with item 'd' in test",
    )


@pytest.mark.parametrize(("split", "kinds"), [("time", []), ("last", []), ("random", ["time", "target"])])
def test_real_grocery(real, cli, tmp_path, split, kinds):
    files = [real / "grocery" / name for name in ("train.csv.gz", "dev.csv", "test.csv")]
    rec_dist.prepare("interactions", files, tmp_path, protocol="din", split=split)
    status, output, _ = cli("audit", tmp_path, "--json")
    assert (status, [finding["kind"] for finding in json.loads(output)["findings"]]) == (bool(kinds), kinds)
