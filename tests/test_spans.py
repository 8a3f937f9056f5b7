"""However a file is cut into spans, they hold its rows, and name their places, as when it is read whole."""

import gzip
import json
import random
import sys
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rec_dist import UserError
from rec_dist.core.schema import Field, Source
from rec_dist.preparation import spans, text
from rec_dist.preparation.parsing import Parser
from rec_dist.preparation.spans import Span

TABLE = Parser(Source(format="table"), [Field(name=name, kind="category") for name in "ab"], labelled=False)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(spans, "_WINDOW_BYTES", 4)
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)


def in_spans(parser, path, cuts):
    """Each span's rows, with their places."""
    return [
        [
            (block.place(number), row)
            for block in parser.blocks_in(path, Span(*ends))
            for number, row in enumerate(pa.table(block.read(parser.wanted)).to_pylist())
        ]
        for ends in pairwise([0, *sorted(cuts), sys.maxsize])
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("always", [False, True])
def test_no_cut_falls_inside_a_quoted_value(tmp_path, newline, always):
    def written(value):
        quoted = always or value.startswith('"') or {",", *newline} & set(value)
        return '"{}"'.format(value.replace('"', '""')) if quoted else value

    path, rng, divided = tmp_path / "in.csv", random.Random(0), 0
    for _ in range(60):
        content, expected = f"a,b{newline}", []
        for _ in range(9):
            row = {name: "".join(rng.choices([*'xx,";', newline], k=rng.randrange(6))) for name in "ab"}
            expected.append((f"{path}, line {content.count(newline) + 1}", row))
            content += ",".join(map(written, row.values())) + newline
        path.write_bytes(content.encode())
        parts = in_spans(TABLE, path, rng.sample(range(1, len(content)), 4))
        assert [row for part in parts for row in part] == expected
        divided += sum(map(bool, parts)) > 2
    assert divided > 20  # or cuts that all went to the end would pass


@pytest.mark.parametrize("name", ["plain.csv", "quoted.csv", "in.jsonl", "in.parquet", "in.csv.gz", "in.svm"])
def test_spans_of_every_format_have_about_their_share(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 20_000)
    path, parser, count = tmp_path / name, TABLE, 600
    rows = [{"a": str(n), "b": f"{n:03}" * 300} for n in range(count)]
    lines = ["a,b", *(('"{a}","{b}"' if name == "quoted.csv" else "{a},{b}").format(**row) for row in rows)]
    if name == "in.jsonl":
        lines = list(map(json.dumps, rows))
    elif name == "in.svm":
        lines = [f"1 {n}:1" for n in range(count)]
        parser = Parser(Source(format="libsvm"), [Field(name="features", kind="category", multi=True)], False)
    content = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(content, 0) if path.suffix == ".gz" else content)
    if name == "in.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=40)
    [whole], size = in_spans(parser, path, []), path.stat().st_size
    parts = in_spans(parser, path, [size // 3, 2 * size // 3])
    assert [row for part in parts for row in part] == whole
    assert len(whole) == count
    assert list(map(len, parts)) == pytest.approx([count / 3] * 3, rel=0.4)


@pytest.mark.parametrize(
    ("name", "line", "fault", "place"),
    [
        ("in.csv", "a,b", "1,2,3", "line 41, column b"),
        ("in.csv", "a,b", '1,"2', "line 41, column b"),
        ("in.jsonl", '{"a": 1, "b": 2}', "{", "line 41"),
        ("in.svm", "1 2:3", "1 2:3 4", "line 41, column 3"),
    ],
)
def test_a_fault_in_a_later_span_names_its_line(tmp_path, name, line, fault, place):
    path = tmp_path / name
    path.write_text("\n".join([line, "", *[line] * 38, fault, line]))
    features = [Field(name="features", kind="category", multi=True)]
    parser = Parser(Source(format="libsvm"), features, False) if name == "in.svm" else TABLE
    with pytest.raises(UserError, match=f"{name}, {place}"):
        list(map(parser.parse, parser.blocks_in(path, Span(path.stat().st_size // 2))))
