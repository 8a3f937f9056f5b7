"""The audit of click logs: each finding where it is due, with the right count, and nowhere else."""

import json
import re
import shutil

import numpy as np
import pytest
from logs import numbers_by_split, prepared, values_by_split, visits
from samples import read_split
from tables import without

from rec_dist import UserError, audit, prepare
from rec_dist.auditing import duplicates, histories, resplitting
from rec_dist.auditing.stored import StoredLog
from rec_dist.core.findings import Audit
from rec_dist.core.schema import Schema
from rec_dist.preparation import click_logs
from rec_dist.preparation.synthetic_log import write_synthetic_log

NAMED = {"time": "tick", "session": "visit"}


def found(data, kind):
    return [finding for finding in audit(data).findings if finding.kind == kind]


def noted(data, kind):
    return [note for note in audit(data).notes if note.kind == kind]


def row_numbers(text):
    return [int(number.replace(",", "")) - 1 for number in re.findall(r"row ([\d,]+)", text)]


@pytest.mark.parametrize("split", ["random", "time", "session", "time-session"])
@pytest.mark.parametrize("seed", range(2))
def test_times_and_sessions_are_counted_as_a_loop_does(tmp_path, monkeypatch, split, seed):
    monkeypatch.setattr(click_logs, "GROUP_ROWS", 100)
    rows = visits(seed=seed)
    data = prepared(tmp_path, rows, split=split, **NAMED)
    ticks, sessions = (values_by_split(data, rows, column) for column in ("tick", "visit"))
    start = min(ticks[1] + ticks[2])
    shared = set(sessions[0]) & set(sessions[1] + sessions[2]) - {None}
    expected = {"time": sum(tick > start for tick in ticks[0]), "session": len(shared)}
    assert {f.kind: f.count for f in audit(data).findings} == {kind: count for kind, count in expected.items() if count}
    assert not any(count for kind, count in expected.items() if kind in split)
    assert split != "random" or all(expected.values())
    for example in (example for finding in found(data, "time") for example in finding.examples):
        assert start < rows[row_numbers(example)[0]]["tick"] == int(example.split()[-1])
    assert all(e.split("'")[1] in shared for finding in found(data, "session") for e in finding.examples)


def test_ready_made_splits_are_audited(tmp_path):
    rows = sorted(visits(), key=lambda row: row["tick"])
    assert not audit(prepared(tmp_path, rows[:400], valid=rows[400:500], test=rows[500:], time="tick")).findings
    [finding] = audit(prepared(tmp_path, rows[100:500], valid=rows[500:], test=rows[:100], time="tick")).findings
    assert (finding.kind, finding.count) == ("time", sum(row["tick"] > rows[0]["tick"] for row in rows[100:500]))
    assert " of --test at " in finding.summary
    assert finding.remedy == "prepare all the files together with --split time"


def purchases(count, seed=0, users=10**6, items=200, rate=0.3):
    """Most columns follow from the user or the item, so rows are less varied than their columns suggest."""
    rng = np.random.default_rng(seed)
    return [
        {
            "label": int(rng.random() < rate),
            "user": user,
            "age": user % 50,
            "item": item,
            "price": item / 7,
            "kind": item % 9,
        }
        for user, item in zip(rng.zipf(1.05, count) % users, rng.integers(items, size=count), strict=True)
    ]


def varied(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        row | {"amount": round(rng.random(), 5), "tags": [1, int(rng.integers(9))]} for row in purchases(count, seed)
    ]


@pytest.mark.parametrize("copies", [0, 4, 150])
def test_copies_in_a_test_file_are_counted(tmp_path, copies):
    rows, valid = varied(1000), varied(100, seed=2)
    test = varied(300, seed=1) + rows[:copies]
    findings = audit(prepared(tmp_path, rows, valid=valid, test=test)).findings
    assert [(finding.kind, finding.count) for finding in findings] == [("duplicate", copies)] * bool(copies)
    for example in (example for finding in findings for example in finding.examples):
        held_out, training = row_numbers(example)
        assert test[held_out] == rows[training]
        assert f"item='{rows[training]['item']}'" in example or "item=(a rare value)" in example


def test_copies_are_estimated_from_a_sample_and_ignore_unused_columns(tmp_path, monkeypatch):
    rows = varied(3000)
    rows = [row | {"serial": n} for n, row in enumerate(rows + rows[:2000])]
    data = prepared(tmp_path, rows, ignore="serial")
    train, valid, test = (set(numbers) for numbers in numbers_by_split(data))
    count = sum(bool({n - 3000, n + 3000} & train) for n in valid | test)
    assert found(data, "duplicate")[0].count == count
    monkeypatch.setattr(duplicates, "MOST_ROWS", 300)
    [finding] = found(data, "duplicate")
    assert finding.summary.startswith("about ")
    assert finding.count == pytest.approx(count, rel=0.15)


@pytest.mark.parametrize(("users", "items"), [(2, 2), (30, 30), (300, 200), (10**6, 200)])
@pytest.mark.parametrize("labels", ["random", "rare", "fixed"])
def test_few_distinct_rows_are_no_copies(tmp_path, users, items, labels):
    rows = purchases(4000, users=users, items=items, rate=0.005 if labels == "rare" else 0.3)
    if labels == "fixed":
        rows = [row | {"label": (row["user"] + row["item"]) % 2} for row in rows]
    data = prepared(tmp_path, rows)
    assert not audit(data).findings
    assert noted(data, "repeats")


def test_traffic_that_really_repeats_is_told_from_copies(tmp_path):
    """Some rows come in pairs that hardly ever click, each of the two by its own chance."""
    rng = np.random.default_rng(0)
    usual = [
        dict(enumerate(ids)) | {"label": int(rng.random() < 0.3)}
        for ids in rng.integers(999, size=(24_000, 4)).tolist()
    ]
    robots = [row | {"label": int(rng.random() < 0.04)} for row in usual[:3000] for _ in range(2)]
    assert not audit(prepared(tmp_path, usual[3000:] + robots)).findings
    assert found(prepared(tmp_path, usual[3000:] + robots + usual[3000:9000]), "duplicate")


def test_ready_made_validation_is_checked_against_the_test(tmp_path):
    rows = sorted(visits(), key=lambda row: row["tick"])
    past = [row | {"visit": None} for row in rows if row["tick"] < 200]
    future = [row for row in rows if row["tick"] >= 200]
    data = prepared(tmp_path, past, valid=future[::2], test=future[1::2], **NAMED)
    assert not audit(data).findings
    late = sum(row["tick"] > future[1]["tick"] for row in future[::2])
    shared = {row["visit"] for row in future[::2]} & {row["visit"] for row in future[1::2]} - {None}
    assert [note.values["count"] for note in noted(data, "overlap")] == [late, len(shared)]

    data = prepared(tmp_path, past, valid=future, test=future, **NAMED)
    [finding] = audit(data).findings
    assert (finding.kind, finding.count) == ("duplicate", len(future))
    assert re.match(r"row \d+ of --test repeats row \d+ of --valid", finding.examples[0])


def test_twins_of_opposite_label_show_that_rows_repeat_by_chance(tmp_path):
    """No pair of columns shows that there are only 1,500 distinct rows."""
    rng = np.random.default_rng(0)
    distinct = rng.integers(4, size=(1500, 16)).tolist()
    rows = [dict(enumerate(distinct[n])) | {"label": int(rng.random() < 0.3)} for n in rng.integers(1500, size=2000)]
    assert not audit(prepared(tmp_path, rows)).findings
    assert found(prepared(tmp_path, [row | {"label": (row[0] + row[1]) % 2} for row in rows]), "duplicate")


@pytest.mark.parametrize(
    ("value", "settings", "leaks"),
    [
        (lambda label, n, u: "paid" if label ^ (u < 0.01) else "left", {}, True),
        (lambda label, n, u: f"order{n}" if label else None, {}, True),
        (lambda label, n, u: f"order{n}" if label else None, {"min_count": 1}, True),
        (lambda label, n, u: f"k{label}", {"hash_buckets": 2**31 - 2}, True),
        (lambda label, n, u: [n % 7, 50 + label], {"hash_buckets": 2**31 - 2}, True),
        (lambda label, n, u: label * (0.5 + u), {}, True),
        (lambda label, n, u: label + u, {"dense": "raw", "dense_transform": "none"}, True),
        (lambda label, n, u: [n % 7, 50 + label, n % 5], {}, True),
        (lambda label, n, u: [n % 7] * (2 + label), {}, True),
        (lambda label, n, u: f"id{n}", {"min_count": 1}, False),
        (lambda label, n, u: label / 2 + u, {}, False),
        (lambda label, n, u: [n % 7, n], {"min_count": 1}, False),
    ],
)
def test_a_field_that_gives_the_label_away_is_named(tmp_path, value, settings, leaks):
    rng = np.random.default_rng(0)
    rows = [row | {"extra": value(row["label"], n, rng.random())} for n, row in enumerate(visits(1000))]
    findings = found(prepared(tmp_path, rows, **settings), "target")
    assert [(f.field, f.count, f.remedy.endswith("--ignore extra")) for f in findings] == [("extra", 200, True)] * leaks
    assert all(len(finding.examples) >= 2 for finding in findings)


def test_a_target_finding_quotes_the_raw_values(tmp_path):
    rows = [row | {"outcome": "paid" if row["label"] else "left"} for row in visits()]
    data = prepared(tmp_path, rows)
    _, valid, test = values_by_split(data, rows, "label")
    clicks = sum(valid + test)
    expected = (f"outcome='paid': {clicks} clicks in {clicks} rows", f"outcome='left': 0 clicks in {120 - clicks} rows")
    assert found(data, "target")[0].examples == expected


@pytest.mark.parametrize("strength", [0.3, 3])
def test_one_libsvm_feature_is_judged_and_not_all_together(tmp_path, strength):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    values = rng.standard_normal((1000, 80)) + labels[:, None] * np.where(np.arange(80) == 42, strength, 0.3)
    lines = (
        f"{label} " + " ".join(f"{n}:{v:.2f}" for n, v in enumerate(row))
        for label, row in zip(labels, values, strict=True)
    )
    (tmp_path / "in.svm").write_text("\n".join(lines))
    prepare("libsvm", tmp_path / "in.svm", tmp_path / "data")
    assert ["'42'" in finding.examples[0] for finding in audit(tmp_path / "data").findings] == [True] * (strength > 1)


def with_histories(history, repeats=0.0, items=60):
    """Each row's history is a function of the user's rows and its place among them."""
    rng, rows = np.random.default_rng(0), []
    for user in range(80):
        events = []
        for _ in range(12):
            liked = clicked(events)
            again = bool(liked) and rng.random() < repeats
            events.append(
                (int(rng.choice(liked) if again else rng.integers(items)), int(rng.random() < 0.3 + 0.5 * again))
            )
        rows += [
            {"label": label, "user": user, "tick": n, "item": item, "seen": history(events, n)}
            for n, (item, label) in enumerate(events)
        ]
    return rows


def clicked(events):
    return [item for item, label in events if label]


HISTORIES = {"history": "seen=item", "separator": "|", "time": "tick", "group": "user"}


@pytest.mark.parametrize(
    ("history", "options", "summary"),
    [
        (lambda events, n: clicked(events[: n + 1]), {}, "holds the row's own item"),
        (lambda events, n: clicked(events), {}, "holds the row's own item"),
        (lambda events, n: [item for item, _ in events[: n + 1]], {}, "holds the row's own item"),
        (lambda events, n: clicked(events[:n] + events[n + 1 :]), {}, "holds later events"),
        (lambda events, n: clicked(events[:n]), {}, None),
        (lambda events, n: clicked(events[:n]), {"repeats": 0.8}, None),
        (lambda events, n: clicked(events[:n])[-2:], {"repeats": 0.5}, None),
        (lambda events, n: [0, 1, 2, *clicked(events[:n])], {"items": 3}, None),
    ],
)
def test_a_history_may_hold_only_the_past(tmp_path, history, options, summary):
    findings = found(prepared(tmp_path, with_histories(history, **options), **HISTORIES), "target")
    assert [(finding.field, summary in finding.summary) for finding in findings] == [("seen", True)] * bool(summary)


def test_later_events_are_found_in_a_sample_of_users(tmp_path, monkeypatch):
    monkeypatch.setattr(histories, "_MOST_ROWS", 300)
    rows = with_histories(lambda events, n: clicked(events[:n] + events[n + 1 :]))
    [finding] = found(prepared(tmp_path, rows, **HISTORIES), "target")
    assert finding.count < sum(row["label"] for row in rows) / 2
    for example in finding.examples:
        earlier, click = (rows[n] for n in row_numbers(example))
        assert (earlier["user"], earlier["tick"] + 1, click["label"]) == (click["user"], click["tick"], 1)
        assert int(example.split("'")[1]) == click["item"] in earlier["seen"]


def test_notes_give_unseen_rates_and_drift_without_failing(tmp_path):
    rows = [row | {"label": row["label"] or int(row["tick"] > 240)} for row in without(visits(), "visit")]
    data = prepared(tmp_path, rows, time="tick", min_count=1)
    members, labels = (values_by_split(data, rows, column) for column in ("member", "label"))
    unseen = np.mean([member not in {None, *members[0]} for member in members[1] + members[2]])
    [ids], [drift] = noted(data, "unseen"), noted(data, "drift")
    assert ids.values["member"] == unseen > 0
    assert list(drift.values.values()) == list(map(np.mean, labels))
    assert "drifts" in drift.summary
    assert "holds steady" in noted(prepared(tmp_path, visits()), "drift")[0].summary


@pytest.mark.parametrize("rows", [1, 3, 12])
def test_tiny_data_is_audited_without_alarm(tmp_path, rows):
    data = prepared(tmp_path, visits()[:rows], group="member")
    assert not audit(data).findings
    assert noted(data, "unchecked")
    assert "times not checked" in audit(data).verdict


def test_the_command_repeats_the_verdict_from_the_data_alone(tmp_path, cli):
    write_synthetic_log(tmp_path / "log.csv", 2000)
    words = ["prepare", "table", tmp_path / "log.csv", "--time", "time", "--session", "session"]
    assert "audit: no leakage found in the time-session split" in cli(*words, "--out", tmp_path / "clean")[2]
    status, _, errors = cli(*words, "--split", "random", "--out", tmp_path / "random")
    assert status == 0
    assert "audit: LEAKAGE (time, session) in the random split" in errors
    (tmp_path / "log.csv").unlink()
    data = shutil.move(tmp_path / "random", tmp_path / "moved")
    assert Audit.load(data) == audit(data)
    (data / Audit.file_name).unlink()
    status, output, _ = cli("audit", data, "--json")
    findings = json.loads(output)["findings"]
    assert (status, [finding["kind"] for finding in findings]) == (1, ["time", "session"])
    assert all(f["count"] and len(f["examples"]) == 3 and "--split time-session" in f["remedy"] for f in findings)
    assert "remedy: prepare again with --split time-session" in cli("audit", data)[1]
    status, output, errors = cli("audit", tmp_path / "clean", "--measure")
    assert (status, "no leakage" in output, "no leak to measure" in errors) == (0, True, True)
    assert cli("audit", tmp_path)[0] == 2


def test_damaged_provenance_is_named(tmp_path):
    data = prepared(tmp_path, visits())
    path = data / Schema.load(data).splits["test"].provenance[0].path
    content = bytearray(path.read_bytes())
    content[700] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=rf"{path.name}.*damaged"):
        audit(data)


@pytest.mark.parametrize(("cause", "effect"), [("time", "drift"), ("session", "session_effect")])
def test_a_random_split_scores_above_the_clean_one_and_the_audit_says_why(tmp_path, cause, effect):
    write_synthetic_log(tmp_path / "log.csv", 12_000, **{effect: 1.5})
    for name, split in (("random", {"split": "random"}), ("clean", {})):
        prepare("table", tmp_path / "log.csv", tmp_path / name, **{cause: cause}, **split)
    result = audit(tmp_path / "random", measure=True)
    assert result.kinds == [cause]
    assert not audit(tmp_path / "clean").findings
    assert result.measurement.added_auc > 0.05
    assert result.measurement.clean_auc > 0.57


def test_a_leak_that_is_worth_nothing_measures_as_little(tmp_path, monkeypatch):
    monkeypatch.setattr(resplitting, "MOST_ROWS", 20_000)
    write_synthetic_log(tmp_path / "log.csv", 25_000)
    prepare("table", tmp_path / "log.csv", tmp_path / "data", time="time", session="session", split="random")
    assert abs(audit(tmp_path / "data", measure=True).measurement.added_auc) < 0.04


def test_copies_and_telling_fields_are_measured_too(tmp_path, cli):
    rows = [row | {"outcome": f"k{row['label']}"} for row in varied(3000)]
    status, output, _ = cli("audit", prepared(tmp_path, rows + rows[:500]), "--measure", "--json")
    result = json.loads(output)
    assert (status, [finding["kind"] for finding in result["findings"]]) == (1, ["duplicate", "target"])
    assert result["measurement"]["leaking_auc"] > 0.95
    assert result["measurement"]["clean_auc"] == pytest.approx(0.5, abs=0.1)


def test_a_leaking_history_is_measured_on_weighted_rows_without_a_test_split(tmp_path):
    rows = [row | {"weight": 1 + row["tick"] % 2} for row in with_histories(lambda events, n: clicked(events))]
    data = prepared(tmp_path, rows, weight="weight", ratios="3,1,0", **HISTORIES)
    assert resplitting_of(data, tmp_path) == [(720, True), (240, True), (720, False), (240, False)]
    assert 0 < audit(data, measure=True).measurement.clean_auc < 0.6


def resplitting_of(data, folder):
    """The rows of each split that --measure trains and tests on, and whether they have histories."""
    folders = folder / "leaking", folder / "clean"
    resplitting.write_both_splits(StoredLog(data, Schema.load(data)), audit(data), *folders)
    tables = (read_split(folder, split) for folder in folders for split in ("train", "valid"))
    return [(len(table), any(table["seen"].to_pylist())) for table in tables]


def test_open_bandit_passes_by_time_and_not_at_random(tmp_path, real):
    for split, kinds in (("time", []), ("random", ["time"])):
        prepare(
            "table", real / "open_bandit/men.csv.gz", tmp_path / split, label="click", time="timestamp", split=split
        )
        assert audit(tmp_path / split).kinds == kinds


@pytest.mark.parametrize(
    ("kind", "files"), [("criteo", "criteo/train.txt.gz"), ("criteo", "criteo_1tb"), ("libffm", "libffm")]
)
def test_default_splits_of_real_data_raise_no_alarm(tmp_path, real, kind, files):
    prepare(kind, real / files, tmp_path / "data")
    assert not audit(tmp_path / "data").findings
