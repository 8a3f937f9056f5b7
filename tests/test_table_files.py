"""A table gives the same data however it is saved, or a message that names the file, line and column."""

import csv
import io
import json
import math
import os
from datetime import UTC, date, timedelta, timezone
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import contents
from tables import LARGE_IDS, changed, click_log, decoded, save, without

from rec_dist import UserError, predict, prepare, train
from rec_dist.preparation import parquet, text

ROWS = click_log()
SETTINGS = {"time": "when", "separator": "|"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    prepare("table", save(folder / "in.csv", ROWS), folder / "data", **SETTINGS)
    return folder / "data"


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 9000)


def as_csv(**changes):
    return lambda folder: save(folder / "in.csv", changed(ROWS, **changes))


def as_parquet(**types):
    def write(folder):
        table = pa.Table.from_pylist(ROWS)
        columns = {name: table[name].cast(types.get(name, table[name].type)) for name in table.column_names}
        pq.write_table(pa.table(columns), folder / "in.parquet")
        return folder / "in.parquet"

    return write


def edited(edit, name="in.csv"):
    def write(folder):
        path = save(folder / name, ROWS)
        path.write_bytes(edit(path.read_bytes()))
        return path

    return write


def dated(spelling):
    return as_csv(when=lambda when: when.strftime(spelling))


def in_five_files(folder):
    names = ["0.csv", "1.parquet", "2.jsonl.gz", "deeper/3.csv.gz", "deeper/4.parquet"]
    for name, start, stop in zip(names, [0, 1, 50, 200, 299], [1, 50, 200, 299, 300], strict=True):
        save(folder / "logs" / name, ROWS[start:stop])
    for name in ("_SUCCESS", ".0.csv.crc", "empty.csv"):
        (folder / "logs" / name).write_text("" if name == "empty.csv" else "not rows")
    return folder / "logs"


def with_columns_in_other_orders(folder):
    return [save(folder / "b.csv", ROWS[:9]), save(folder / "a.csv", [dict(reversed(r.items())) for r in ROWS[9:]])]


VARIANTS = {
    "tabs": lambda folder: save(folder / "in.tsv", ROWS, "\t"),
    "semicolons": lambda folder: save(folder / "in.csv", ROWS, ";"),
    "decimal commas": lambda f: save(f / "in.csv", changed(ROWS, price=lambda x: str(x).replace(".", ",")), ";"),
    "quotes and crlf": lambda folder: save(folder / "in.csv", ROWS, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "byte-order mark and blank lines": edited(lambda s: b"\xef\xbb\xbf" + s.replace(b"\n", b"\n\n  \n")),
    "empty rows of a spreadsheet": edited(lambda s: s + b",,,,,,,,\n" * 3),
    "index column": lambda folder: save(folder / "in.csv", [{"": n} | row for n, row in enumerate(ROWS)]),
    "labels as words": as_csv(label=lambda label: ["FALSE", "true"][label]),
    "labels as signs": as_csv(label=lambda label: ["-1", "+1"][label]),
    "whole numbers with a point": as_csv(label=float, item=float, user=lambda user: f"{user}.0"),
    "spaces around values": as_csv(item=" {} ".format, price=" {} ".format, label=" {}".format),
    "missing numbers as words": lambda f: save(f / "in.csv", [r | {"price": r["price"] or "NaN"} for r in ROWS]),
    "lists with gaps": as_csv(history=lambda items: ["", *map(" {}.0".format, items), ""]),
    "lists in brackets": as_csv(history=lambda items: str([str(item) for item in items]).replace(",", "|")),
    "ISO dates": dated("%Y-%m-%dT%H:%M:%S.000Z"),
    "dates with a zone": as_csv(when=lambda when: when.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=9)))),
    "dates with nanoseconds": dated("%Y-%m-%d %H:%M:%S.000000000"),
    "dates in UTC": dated("%Y-%m-%d %H:%M:%S.000 UTC"),
    "dates with a space before the zone": dated("%Y-%m-%d %H:%M:%S +0000"),
    "dates with slashes": dated("%Y/%m/%d %H:%M"),
    "dates with points": dated("%d.%m.%Y %H:%M:%S"),
    "dates with a month's name": dated("%B %d, %Y %I:%M %p"),
    "dates that can only be day first": dated("%d/%m/%Y %H:%M"),
    "dates that can only be month first": dated("%m/%d/%Y %H:%M"),
    "json": lambda folder: save(folder / "in.jsonl", ROWS),
    "json without nulls": lambda f: save(
        f / "in.jsonl", [ROWS[0], *({k: v for k, v in r.items() if v is not None} for r in ROWS[1:])]
    ),
    "json of mixed types": lambda f: save(f / "in.jsonl", changed(ROWS, item=lambda n: [n, str(n), float(n)][n % 3])),
    "json with floats among large ids": lambda f: save(
        f / "in.jsonl", changed(ROWS, user=lambda n: n if n % 2 else n * 1.0)
    ),
    "parquet": as_parquet(),
    "parquet of other types": as_parquet(
        label=pa.bool_(),
        item=pa.float32(),
        price=pa.float32(),
        user=pa.decimal128(22, 2),
        code=pa.dictionary(pa.int8(), pa.string()),
        history=pa.large_list(pa.float64()),
        when=pa.timestamp("ns", "Asia/Tokyo"),
    ),
    "parquet with binary text": as_parquet(code=pa.binary(), when=pa.large_string()),
    "a folder": in_five_files,
    "a glob": lambda folder: in_five_files(folder) / "**" / "[0-4].*",
    "columns in other orders": with_columns_in_other_orders,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_data(clean, tmp_path, variant):
    prepare("table", VARIANTS[variant](tmp_path), tmp_path / "data", **SETTINGS)
    assert contents(tmp_path / "data") == contents(clean)


@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (dated("%d/%m/%y %H:%M:%S.%f"), {"date_format": "%d/%m/%y %H:%M:%S.%f"}),
        (dated("%y%m%d%H%M"), {"date_format": "%y%m%d%H%M"}),
        (as_csv(when=lambda when: int(when.replace(tzinfo=UTC).timestamp() * 1000)), {"date_format": "ms"}),
        (as_csv(price=lambda price: f"{price:.3f}".replace(".", ",")), {"decimal": "comma"}),
        (as_csv(history=lambda items: "^".join(map(str, items))), {"separator": None}),
        (as_csv(history=str), {"separator": None}),
        (as_csv(history=lambda items: json.dumps(items, indent=2)), {"separator": None}),
        (as_csv(history=lambda items: np.array2string(np.array(items), 6)), {"separator": None}),
        (as_csv(history=lambda items: f"{{{','.join(map(str, items))}}}"), {"separator": None, "multi": "history"}),
        (as_csv(history=lambda items: " ".join(map(str, items))), {"separator": None, "multi": "history"}),
        (edited(lambda s: s.replace(b"label", b"LABEL")), {"label": "Label"}),
    ],
)
def test_other_spellings_give_the_same_rows(clean, tmp_path, write, settings):
    prepare("table", write(tmp_path), tmp_path / "data", **SETTINGS | settings)
    assert decoded(tmp_path / "data") == decoded(clean)


@pytest.mark.parametrize("name", ["part.parquet", "part.csv", "part.jsonl"])
def test_hive_partitions_are_columns(tmp_path, name):
    folders = {"007": "007", "7": "7", "a/b": "a%2Fb", None: "__HIVE_DEFAULT_PARTITION__"}
    logs = tmp_path / "experiment=1" / "logs"
    for n, folder in enumerate(folders.values()):
        save(logs / f"site={folder}" / name, [{"label": 0, "item": n}, {"label": 1, "item": n}])
    prepare("table", logs, tmp_path / "data", ratios="1,0,0")
    found = without(decoded(tmp_path / "data"), "label", "split")
    assert sorted(found, key=lambda row: row["item"])[::2] == [
        {"item": str(n), "site": s} for n, s in enumerate(folders)
    ]


BAD_CELLS = [
    ("label", 2, "expected 0 or 1, found '2'"),
    ("label", None, "expected 0 or 1, found ''"),
    ("label", -1, "labels are 0/1 or -1/1"),
    ("price", math.inf, "expected a finite number"),
    ("price", 1e39, "expected a finite number"),
    ("serial", -1, "expected a weight of 0 or more, found '-1'"),
    ("serial", None, "expected a weight of 0 or more"),
    ("when", None, "needs each row's time"),
    ("history", [1] * 100_001, "longer than the limit of 100,000"),
]
BAD_TEXT = [
    ("price", "$3.90", "expected a finite number, found '$3.90'"),
    ("price", "1,234.5", "expected a finite number"),
    ("when", "05/06/2024 10:00", "may have the day or the month first"),
    ("when", "17/05/06", "--date-format"),
    ("when", "2024-02-30 10:00", "expected a date"),
    ("when", "30.02.2024", "expected a date"),
    ("when", "soon", "expected a date"),
]


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [(name, *cell) for name in ("in.csv", "in.jsonl") for cell in BAD_CELLS + BAD_TEXT]
    + [("in.parquet", *cell) for cell in BAD_CELLS]
    + [("in.jsonl", "item", {"id": 1}, "expected one number"), ("in.jsonl", "history", [[1]], "expected one number")],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_cell_is_named(cli, tmp_path, name, column, value, message):
    path = save(tmp_path / name, [*ROWS[:250], ROWS[250] | {column: value}, *ROWS[251:]])
    roles = ["--time", "when", "--weight", "serial", "--categorical", "item", "--multi", "history", "--separator", "|"]
    status, out, error = cli("prepare", "table", path, *roles, "--out", tmp_path / "data")
    place = {"in.csv": "line 252", "in.jsonl": "line 251", "in.parquet": "row 251"}[name]
    assert (status, out) == (2, "")
    assert f"{path}, {place}, column {column}: " in error
    assert message in error
    assert list(tmp_path.iterdir()) == [path]


def with_json_line(line):
    return edited(lambda content: content + line + b"\n", "in.jsonl")


def pickled_array():
    content = io.BytesIO()
    np.save(content, np.array([{"a": 1}], object), allow_pickle=True)
    return content.getvalue()


def wide(name):
    return lambda folder: save(folder / name, [{"label": 1} | {f"c{n}": 0 for n in range(10_000)}])


BAD_FILES = {
    "not json": (with_json_line(b"{'label': 1}"), "line 301, column 2: expected one JSON object"),
    "json null": (with_json_line(b"null"), "line 301: expected one JSON object"),
    "two objects on a line": (with_json_line(b"{} {}"), "line 301, column 4"),
    "deep json": (with_json_line(b'{"item": ' + b"[" * 200_000), "line 301: expected one JSON object"),
    "json that is not utf-8": (with_json_line(b'{"code": "\xe9"}'), "line 301: expected one JSON object"),
    "half a character": (with_json_line(b'{"code": "\\ud800"}'), "or later"),
    "endless line": (with_json_line(b" " * 2**21), "line 301: the line is longer than the limit"),
    "cut-off parquet": (edited(lambda content: content[:-9], "in.parquet"), "not Parquet, or damaged"),
    "ids as floats": (lambda f: save(f / "in.parquet", changed(ROWS, user=float)), "column user: the id"),
    "a column twice": (edited(lambda s: s.replace(b"serial", b"item")), "line 1: the header names column item twice"),
    "ids as a spreadsheet rounds them": (as_csv(user="{:.5E}".format), "column user: the id '9.00720E+15'"),
    "utf-16": (edited(lambda content: content.decode().encode("utf-16-le")), "line 1: not UTF-8"),
    "no header": (edited(lambda content: content.split(b"\n", 1)[1]), "line 1: there is no column label"),
    "no rows": (edited(lambda content: content.split(b"\n")[0]), "has no rows"),
    "too many csv columns": (wide("in.csv"), "10,001 columns are more than the limit"),
    "too many json keys": (wide("in.jsonl"), "10,001 columns are more than the limit"),
    "too many parquet columns": (wide("in.parquet"), "10,001 columns are more than the limit"),
    "nothing matches": (lambda folder: folder / "*.csv", "no such file"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named(cli, tmp_path, fault):
    write, message = BAD_FILES[fault]
    path = write(tmp_path)
    status, _, error = cli("prepare", "table", path, "--out", tmp_path / "data")
    assert status == 2
    assert f"error: {path}" in error
    assert message in error
    assert set(tmp_path.iterdir()) <= {path}


NOTES = ["a\nb", "a\r\nb", '"\n"', "x,\n\n1,y\n", "\n".join(["long"] * 2500), "plain"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_quoted_values_span_lines(tmp_path, newline):
    rows = [{"the\nnote": NOTES[n % 6], "label": n % 2, "item": n % 7} for n in range(40)]
    prepare("table", save(tmp_path / "in.csv", rows, lineterminator=newline), tmp_path / "a")
    prepare("table", save(tmp_path / "in.parquet", rows), tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ('2,"a\nb"\n', "column label: expected 0 or 1"),
        ('1,"a\nb",c\n', "column note: expected 2 columns, found 3"),
        ('1,"a\n0,b\n', "column note: is a quote left open"),
        ('1,"a\n0,b\n1,"c"\n', "column note: is a quote left open"),
        ('1,"a\n' + "0,b\n" * 300_000 + '1,5"\n', "column note: is a quote left open"),
    ],
    ids=range(5),
)
def test_lines_are_counted_through_quoted_values(tmp_path, ending, message):
    (tmp_path / "in.csv").write_text("label,note\n" + '0,"a\n""b"""\n1,5" disk\n' * 1000 + ending)
    with pytest.raises(UserError, match=f"line 3002, {message}"):
        prepare("table", tmp_path / "in.csv", tmp_path / "data")


@pytest.mark.parametrize("spelling", [str, lambda values: np.array2string(np.array(values), 12)])
def test_arrays_and_histories_in_text_are_those_of_parquet(tmp_path, spelling):
    arrays, seen = [None, [0.5, -10.25, 3.0], [1.5, 2.0, 0.125]], [[], [1, 2, 30, 4, 5]]
    rows = [{"label": n % 2, "item": n % 5, "vector": arrays[n % 3], "seen": seen[n % 2]} for n in range(60)]
    in_text = changed(rows, vector=spelling, seen=spelling)
    for path in (save(tmp_path / "a.csv", in_text), save(tmp_path / "b.parquet", rows)):
        prepare("table", path, tmp_path / path.stem, history="seen=item", dense="raw", dense_transform="none")
    assert decoded(tmp_path / "a") == decoded(tmp_path / "b")


def test_a_date_is_missing_as_a_number_is(tmp_path):
    rows = [{"label": 1, "day": day} for day in ("2024-05-31", "N/A", "nan", "NaT")]
    prepare("table", save(tmp_path / "in.csv", rows + [{"label": 0, "day": "2024-06-07"}] * 2), tmp_path / "data")
    assert [row["day_weekday"] for row in decoded(tmp_path / "data")].count(None) == 3


@pytest.mark.parametrize(
    "setting",
    ["dense=raw", "dense_transform=log", "dense_position=last", "decimal=comma", "separator=|", "date_format=s"],
)
def test_a_setting_that_no_column_uses_is_refused(tmp_path, setting):
    name, value = setting.split("=")
    with pytest.raises(UserError, match=f"setting {name} has no effect"):
        prepare("table", save(tmp_path / "in.csv", [{"label": 1, "count": 3}]), tmp_path / "data", **{name: value})


def test_a_split_without_weight_is_refused(tmp_path):
    main, valid = (save(tmp_path / f"{weight}.csv", [{"label": 1, "item": 3, "w": weight}]) for weight in (1, 0))
    with pytest.raises(UserError, match="column w: all valid rows have the weight 0"):
        prepare("table", main, tmp_path / "data", weight="w", valid=valid)


def test_nested_json_is_kept_whole(clean, tmp_path):
    train(clean, "lr", tmp_path / "run", workers=1, max_steps=1)
    extras = [{"a": [1, "é"]}, None, [[2**64]], "text"]
    raw = save(tmp_path / "in.jsonl", [ROWS[0] | {"extra": extra} for extra in extras])
    predict(tmp_path / "run", raw, tmp_path / "out.parquet", keep=["extra"])
    assert [
        cell and json.loads(cell) for cell in pq.read_table(tmp_path / "out.parquet")["extra"].to_pylist()
    ] == extras


def test_uuids_and_far_dates_are_the_same_in_csv_and_parquet(tmp_path):
    rows = [{"label": n % 2, "user": UUID(int=n % 3 << 100), "until": date(9999, 12, 31)} for n in range(20)]
    for name in ("a.csv", "b.parquet"):
        prepare("table", save(tmp_path / name, rows), tmp_path / name[0])
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert {row["until_weekday"] for row in decoded(tmp_path / "a")} == {"Fri"}


def test_a_pickled_array_is_never_loaded(tmp_path):
    path = save(tmp_path / "in.parquet", [{"label": 1, "item": LARGE_IDS[0], "bag": pickled_array()}])
    assert [field.name for field in prepare("table", path, tmp_path / "a").fields] == ["item"]
    with pytest.raises(UserError, match=r"row 1, column bag: not an array.*allow_pickle"):
        prepare("table", path, tmp_path / "b", multi="bag", separator="|")


def test_a_pipe_is_refused_where_it_would_lose_rows(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for kind in ("table", "libffm"):
        with pytest.raises(UserError, match="not a regular file"):
            prepare(kind, tmp_path / "pipe", tmp_path / "data")
