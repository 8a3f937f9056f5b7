"""Rows in memory, against the same rows in files."""

import enum
import json
import re
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rec_dist
from rec_dist import UserError
from rec_dist.core.schema import Schema
from rec_dist.core.storage import files_under
from rec_dist.preparation import frames
from rec_dist.preparation.cells import as_tokens
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.python_values import column_of, text_of
from rec_dist.preparation.raw_encoding import RawEncoder

ROLES = {"categorical": "day", "numeric": "age", "history": "past=item", "separator": "|", "min_count": 1}


def rows(count=400):
    rng = np.random.default_rng(0)

    def some(value):
        return None if rng.random() < 0.15 else value

    return [
        {
            "label": int(rng.random() < 0.2 + 0.5 * (n % 2)),
            "user": some(int(rng.integers(20))),
            "item": some(f"i{n % 14}"),
            "member": some(bool(rng.integers(2))),
            "age": some(int(rng.integers(80))),
            "price": some(round(float(rng.normal(9, 4)), 2)),
            "when": some(datetime(2024, 3, 1) + timedelta(minutes=47 * n)),
            "day": some(date(2024, 3, 1 + n % 5)),
            "tags": some([int(tag) for tag in rng.integers(6, size=rng.integers(4))]),
            "past": [f"i{item}" for item in rng.integers(14, size=n % 4)],
            "shape": [float(x) for x in rng.integers(1, 9, size=2) / 8],
        }
        for n in range(count)
    ]


def odd_pandas(records):
    frame = pd.DataFrame(records).astype({"user": "category", "item": "category", "age": "Sparse[float]"})
    frame["tags"] = [np.nan if tags is None else np.array(tags) for tags in frame["tags"]]
    frame["day"], frame["when"] = pd.to_datetime(frame["day"]), frame["when"].dt.tz_localize("UTC")
    return frame.set_axis(np.arange(len(frame))[::-1] // 2)


KINDS = {
    "pandas, with ids as floats": pd.DataFrame,
    "pandas, nullable": lambda records: pd.DataFrame(records).convert_dtypes(),
    "pandas, on Arrow": lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, objects": lambda records: pd.DataFrame(records).convert_dtypes().astype(object),
    "pandas, odd": odd_pandas,
    "pandas, named index": lambda records: pd.DataFrame(records).set_index(["label", "user"]),
    "polars": pl.DataFrame,
    "polars, categorical": lambda records: pl.DataFrame(records).cast(
        {"item": pl.Categorical, "past": pl.List(pl.Categorical), "shape": pl.Array(pl.Float32, 2), "user": pl.Int128}
    ),
    "arrow, in chunks": lambda records: pa.Table.from_batches(pa.Table.from_pylist(records).to_batches(70)),
    "arrow, a stream of views": lambda records: pa.RecordBatchReader.from_stream(pl.DataFrame(records)),
    "dicts": list,
    "dicts without empty keys": lambda records: [
        {name: value for name, value in row.items() if value is not None or not n} for n, row in enumerate(records)
    ],
    "dicts from pandas": lambda records: odd_pandas(records).to_dict("records"),
}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in files_under(folder)}


@pytest.fixture(scope="module")
def from_csv(tmp_path_factory):
    """The file, its data, its run and its scores."""
    folder = tmp_path_factory.mktemp("csv")
    lines = [
        ["|".join(map(str, value)) if name in ("tags", "past") and value is not None else value for name, value in row]
        for row in map(dict.items, rows())
    ]
    pd.DataFrame(lines, columns=list(rows(1)[0])).to_csv(folder / "rows.csv", index=False)
    rec_dist.prepare("table", folder / "rows.csv", folder / "data", **ROLES)
    rec_dist.train(folder / "data", "fm", folder / "run", max_steps=5)
    rec_dist.predict(folder / "run", folder / "rows.csv", folder / "scores.parquet")
    return folder, rec_dist.load(folder / "run"), pd.read_parquet(folder / "scores.parquet")["score"].to_numpy()


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_prepares_and_scores_as_its_csv_file_does(from_csv, kind, tmp_path):
    folder, model, scores = from_csv
    rec_dist.prepare("table", KINDS[kind](rows()), tmp_path / "data", **ROLES)
    assert contents(tmp_path / "data") == contents(folder / "data")
    found = model.score(KINDS[kind](rows()))
    assert found.scores == pytest.approx(scores, abs=1e-6)
    assert found.unseen == {}


def test_one_row_and_many_blocks_score_alike(from_csv, monkeypatch):
    _, model, scores = from_csv
    frame = odd_pandas(rows())
    for n, row in enumerate(rows(30)):
        shouted = {name.upper(): value for name, value in reversed(row.items())}
        for given in (row, shouted, frame.iloc[n], frame[n : n + 1]):
            assert model.predict(given) == pytest.approx([scores[n]], abs=1e-6)
    monkeypatch.setattr(frames, "BLOCK_BYTES", 1)
    assert model.predict(pd.concat([frame] * 12)) == pytest.approx(np.tile(scores, 12), abs=1e-6)
    assert model.predict(frame[:0]).shape == model.predict([]).shape == (0,)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"protocol": "bars"},
        {"protocol": "autoint"},
        {"hash_buckets": 50, "dense": "raw"},
        {"dense_transform": "quantile"},
    ],
)
def test_columns_that_are_encoded_together_get_their_own_ids(raw, tmp_path, settings):
    schema = rec_dist.prepare("criteo", raw, tmp_path, **settings)
    encoder, frame = RawEncoder(tmp_path, schema), pd.read_csv(raw, sep="\t", header=None)
    [block] = encoder.parser.blocks(RawFiles.find([raw]))
    expected = encoder.block(block)
    found = encoder.records(frame.set_axis(block.names, axis=1).to_dict("records"))
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def test_short_frames_take_the_quick_way_to_the_same_scores(raw, run):
    frame, model = pd.read_csv(raw, sep="\t", header=None, nrows=40).iloc[:, 1:], rec_dist.load(run)
    frame.columns, scores = model.columns, model.predict(raw)[:20]
    for long in (frame, frame.convert_dtypes(), pl.from_pandas(frame), pa.Table.from_pandas(frame)):
        assert len(frames.few_records(long[:20])) == 20
        assert model.predict(long[:20]) == pytest.approx(scores, abs=1e-6)
    for others in ({"x": [0.5]}, {"x": [0.5], "y": ["text"]}):
        assert str(frames.few_records(pd.DataFrame({"id": [2**53 + 1], **others}))[0]["id"]) == str(2**53 + 1)
    with pytest.raises(UserError, match="row 1, column C1: the id"):
        model.predict(frame[:1].assign(C1=np.float32(2**24)))


def test_a_criteo_frame_needs_no_header(raw, data, run, tmp_path):
    frame, model = pd.read_csv(raw, sep="\t", header=None), rec_dist.load(run)
    assert rec_dist.prepare("criteo", frame, tmp_path) == Schema.load(data)
    assert model.predict(frame.drop(columns=0)) == pytest.approx(model.predict(raw), abs=1e-6)


class Colour(enum.Enum):
    RED = 1


def test_values_of_any_type_are_spelled_as_in_a_file():
    spellings = [
        *((value, "7") for value in (7, 7.0, " 7", "7.0", np.int8(7), np.float32(7), Decimal("7.00"), b"7")),
        *((value, "") for value in (None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, "")),
        *((value, "true") for value in (True, np.True_, "TRUE")),
        *((value, "2024-03-01") for value in (date(2024, 3, 1), pd.Timestamp("2024-03-01"), "2024-03-01 00:00:00")),
        *((value, "2024-03-01 09:30:00") for value in (datetime(2024, 3, 1, 9, 30), "2024-03-01T09:30:00.000")),
        (0, "0"),
        (False, "false"),
        (0.25, "0.25"),
        (2**70 + 1, str(2**70 + 1)),
        (uuid.UUID(int=5), str(uuid.UUID(int=5))),
        (Colour.RED, "Colour.RED"),
        (pd.Period("2024-03"), "2024-03"),
    ]
    values, expected = map(list, zip(*spellings, strict=True))
    assert as_tokens(text_of(values)).to_pylist() == expected
    assert [as_tokens(column_of([value]))[0].as_py() for value in values] == expected
    ranges, months = pd.cut(pd.Series([8, None]), [0, 5, 9]), pd.Series([pd.Period("2024-03"), None])
    assert [as_tokens(frames.values_of(c)).to_pylist() for c in (ranges, months)] == [["(5, 9]", ""], ["2024-03", ""]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, "row 2, column price: expected a finite number, found 'cheap'"),
        ({"price": float("inf")}, "row 2, column price: expected a finite number"),
        ({"age": 10**400}, "row 2, column age: expected a finite number"),
        ({"user": 2.0**60}, "row 2, column user: the id"),
        ({"user": {"id": 1}}, "row 2, column user: expected one number or UTF-8 text"),
        ({"item": ["a", "b"]}, "column item: expected one number or UTF-8 text"),
        ({"item": "half \ud800"}, "row 2, column item: expected one number or UTF-8 text"),
        ({"when": "soon"}, "row 2, column when: expected a date"),
        ({"shape": [1.0]}, "row 2, column shape: expected an array of 2 numbers"),
        ({"tags": [[1], 2]}, "column tags: expected one number or UTF-8 text"),
    ],
)
def test_a_bad_value_is_named(from_csv, change, message):
    first, second = rows(2)
    for title, given in {"the rows": list, "the frame": lambda records: pd.DataFrame(records, dtype=object)}.items():
        with pytest.raises(UserError, match=f"^{title}, .*{re.escape(message)}"):
            from_csv[1].predict(given([first, second | change]))


def test_what_is_no_table_of_these_columns_is_refused(from_csv):
    model, [row] = from_csv[1], rows(1)
    assert model.predict(pd.DataFrame([row | {"extra": object(), "label": "?"}])) == pytest.approx(model.predict(row))
    for given, message in [
        ({name: value for name, value in row.items() if name != "age"}, "the rows: there is no column age"),
        (pl.DataFrame([row]).drop("past"), "the frame: there is no column past"),
        (pd.DataFrame({"other": [1]}), "there is no column"),
        ({}, "there is no column"),
        (pd.concat([pd.DataFrame([row])] * 2, axis=1), "twice"),
        (pl.DataFrame([row]).lazy(), "collect"),
        ([row, 5], "row 2: expected a dict"),
        (np.zeros((2, 3)), "found ndarray"),
        (pl.Series([1]), "expected a table"),
        (None, "found NoneType"),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(given)


def test_every_table_of_prepare_may_be_a_frame(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(30, size=400), "item": rng.integers(40, size=400), "time": range(400)})
    items = pd.DataFrame({"item": range(40), "category": list("abcd") * 10})
    triples = pd.DataFrame({"head": range(100, 140), "relation": "is", "tail": list("xy") * 20})
    links, clicks = pd.DataFrame({"item": range(40), "entity": range(100, 140)}), log.assign(label=log["item"] % 2)
    for number, (kind, tables, settings) in enumerate(
        [
            ("table", {"files": clicks[:300], "valid": clicks[300:350], "test": clicks[350:]}, {}),
            ("interactions", {"files": log, "items": items}, {"protocol": "din"}),
            ("kgat", {"files": log, "triples": triples, "links": links}, {}),
        ]
    ):
        files = {name: tmp_path / f"{name}.csv" for name in tables}
        for name, table in tables.items():
            table.to_csv(files[name], index=False)
        rec_dist.prepare(kind, out=tmp_path / f"files{number}", **files, **settings)
        rec_dist.prepare(kind, out=tmp_path / f"frames{number}", **tables, **settings)
        assert contents(tmp_path / f"frames{number}") == contents(tmp_path / f"files{number}")
    parts = [clicks[:100], pl.from_pandas(clicks[100:300])]
    schema = rec_dist.prepare("table", parts, tmp_path / "parts", valid=clicks[300:350], test=clicks[350:])
    assert schema == Schema.load(tmp_path / "files0")


def test_prepare_names_the_frame_and_leaves_no_copy_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    frame = pd.DataFrame({"label": [0, 1] * 20, "user": list("ab") * 20})
    for kind, given, settings, message in [
        ("table", frame, {"valid": frame.assign(label=[0, 1, 7, 0] * 10)}, "^the frame `valid`, row 3, column label"),
        ("table", frame, {"label": "click"}, "^the frame: there is no column click"),
        ("table", frame[:0], {}, "^the frame has no rows"),
        ("libsvm", frame, {}, "a format of files"),
        ("table", frame.to_numpy(), {}, "expected a path"),
        ("table", frame.to_dict("list"), {}, "expected a path"),
    ]:
        with pytest.raises(UserError, match=message):
            rec_dist.prepare(kind, given, tmp_path / "data", **settings)
    assert not list(tmp_path.iterdir())


def test_lists_are_read_back_from_the_text_that_frames_write(tmp_path):
    tags = [["New York", "a, b"], [], ["O'Brien"], ["[x]", None, "7"], None]
    frame = pd.DataFrame({"tags": tags * 20, "past": [[1, 20], [-3], [], [4, 5, 6], [1]] * 20, "label": [0, 1] * 50})
    rec_dist.prepare("table", frame, tmp_path / "data")
    rec_dist.train(tmp_path / "data", "fm", tmp_path / "run", max_steps=3)
    model = rec_dist.load(tmp_path / "run")
    scores = model.predict(frame)
    assert len(set(scores)) == len(tags)
    for spelling in (repr, json.dumps, lambda entries: str(np.array(entries, object))):
        frame[["tags", "past"]].map(spelling, na_action="ignore").to_csv(tmp_path / "rows.csv", index=False)
        found = model.score(tmp_path / "rows.csv")
        assert found.unseen == {}
        assert found.scores == pytest.approx(scores, abs=1e-6)
    for unclear in ("a|b", "[a, b]", "[1 2 ... 9]", r"['a\'b']"):
        with pytest.raises(UserError, match="row 1, column tags: expected a list such as"):
            model.predict({"tags": unclear, "past": []})
