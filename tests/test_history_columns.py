"""Click logs that carry their own histories."""

import csv

import numpy as np
import pytest
from tables import SERIAL, decoded, save

import rec_dist
from rec_dist.core.errors import UserError

EVERYTHING = {"min_count": 1, "ratios": "1,0,0", **SERIAL}


def click_log(count=200):
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        past = rng.integers(40, size=rng.integers(4)).tolist()
        histories = {"seen": [f"i{k}" for k in past], "shelves": [f"c{k % 7}" if k % 3 else None for k in past]}
        rows.append(
            {"label": n % 2, "serial": n, **histories, "item": f"i{n % 40}", "shelf": f"c{n % 7}", "age": n % 5}
        )
    return rows


def saved(path, rows):
    """In text, a missing entry is an empty one."""
    return save(
        path, [r | {"shelves": [s or "" for s in r["shelves"]]} for r in rows] if path.suffix == ".csv" else rows
    )


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
@pytest.mark.parametrize(
    "naming",
    [
        {"history": "seen=item,shelves=shelf"},
        {"history": "seen,shelves", "share": ["seen,item", "shelf,shelves"]},
        {"history": "seen,shelves"},
    ],
)
def test_histories_line_up_on_their_candidates_tables(tmp_path, name, naming):
    rows = click_log()
    schema = rec_dist.prepare("table", saved(tmp_path / name, rows), tmp_path / "data", **naming, **EVERYTHING)
    assert {f.name: f.shares for f in schema.fields if f.history} == {"seen": "item", "shelves": "shelf"}
    assert [None] in [row["shelves"] for row in rows]
    for found, row in zip(decoded(tmp_path / "data"), rows, strict=True):
        assert (found["seen"], found["shelves"], found["item"]) == (row["seen"], row["shelves"], row["item"])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"seen": ["i1", "i2", "i3"], "shelves": ["c1", "c2"]}, {}, "line 202, column shelves: .* 2 entries .* 3"),
        ({"seen": [], "shelves": ["c1", "c2"]}, {}, "line 202, column seen: .* 0 entries .* 2"),
        ({}, {"history": "seen=shelves"}, "must be a categorical column"),
        ({}, {"history": "seen=thing"}, "there is no column thing"),
        ({}, {"ignore": "item"}, "--history seen=COLUMN"),
        ({}, {"share": ["seen,item,age"]}, "can have one candidate"),
        ({}, {"history": "seen=item,shelves=item"}, "histories seen, shelves have the same candidate"),
        ({}, {"multi": "seen"}, "cannot be both"),
    ],
)
def test_unclear_histories_are_refused(tmp_path, change, settings, message):
    rows = click_log()
    raw = saved(tmp_path / "log.csv", [*rows, rows[0] | change])
    with pytest.raises(UserError, match=message):
        rec_dist.prepare("table", raw, tmp_path / "data", **{"history": "seen,shelves"} | settings)


def test_a_candidate_is_not_guessed_between_two_alike(tmp_path):
    raw = saved(tmp_path / "log.csv", [row | {"last_item": row["item"]} for row in click_log()])
    with pytest.raises(UserError, match="cannot tell"):
        rec_dist.prepare("table", raw, tmp_path / "data", history="seen")


def test_real_taobao(real, cli, tmp_path):
    raw = real / "taobao_ad/train_sample.csv"
    words = ["--label", "clk", "--history", "click_sequence=adgroup_id", "--min-count", 1, "--ratios", "1,0,0"]
    assert cli("prepare", "table", raw, *words, "--out", tmp_path)[0] == 0
    with raw.open() as file:
        expected = sorted((row["adgroup_id"], row["click_sequence"]) for row in csv.DictReader(file))
    assert sorted((row["adgroup_id"], "^".join(row["click_sequence"])) for row in decoded(tmp_path)) == expected
