"""libffm and libsvm files, against a naive parser."""

from collections import Counter

import numpy as np
import pytest
from samples import contents
from tables import UNSEEN, decoded, sparse_lines

from rec_dist import UserError, predict, prepare, train
from rec_dist.preparation import click_logs, text


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(click_logs, "BUCKET_ROWS", 64)


def prepared(kind, folder, content, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "in.txt").write_bytes(content.encode())
    return prepare(kind, folder / "in.txt", folder / "data", **settings), folder / "data"


@pytest.mark.parametrize("kind", ["libffm", "libsvm"])
def test_rows_equal_a_naive_parse(tmp_path, kind):
    lines = sparse_lines(kind)
    schema, data = prepared(kind, tmp_path, "".join(lines))
    names = [f"field_{n}" for n in (0, 2, 3, 11, 40)] if kind == "libffm" else ["features"]
    assert [(field.name, field.multi, field.valued) for field in schema.fields] == [(n, True, True) for n in names]
    found = sorted(decoded(data), key=lambda row: row["field_3:values" if kind == "libffm" else "features:values"][0])
    parsed = [[word.split(":") for word in line.split()[1:]] for line in lines]
    parsed = [[(f"field_{e[0]}" if kind == "libffm" else "features", *e[-2:]) for e in row] for row in parsed]
    counts = Counter(
        e[:2] for row, stored in zip(parsed, found, strict=True) if stored["split"] == "train" for e in row
    )
    for n, (row, stored) in enumerate(zip(parsed, found, strict=True)):
        assert stored["label"] == n % 2
        for name in names:
            assert stored[name] == [e[1] if counts[e[:2]] >= 2 else UNSEEN for e in row if e[0] == name]
            assert stored[f"{name}:values"] == [np.float32(e[2]) for e in row if e[0] == name]


VARIANTS = {
    "signs": lambda line: {"0": "-1", "1": "+1"}[line[0]] + line[1:],
    "other positive labels": lambda line: {"0": "0.0", "1": "3"}[line[0]] + line[1:],
    "tabs and spaces": lambda line: "  " + line.replace(" ", " \t").replace("\n", " \n"),
    "crlf and blank lines": lambda line: line.replace("\n", "\r\n \r\n"),
    "comments": lambda line: "  # 1:2:3\n" + line.replace("\n", " # née\n"),
    "query ids": lambda line: f"{line[0]} qid:4{line[1:]}",
    "leading zeros": lambda line: line.replace(" ", " 00"),
}


@pytest.mark.parametrize("kind", ["libffm", "libsvm"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_data(tmp_path, kind, variant):
    lines = sparse_lines(kind)
    _, clean = prepared(kind, tmp_path / "a", "".join(lines))
    _, data = prepared(kind, tmp_path / "b", "".join(map(VARIANTS[variant], lines)).rstrip())
    assert contents(data) == contents(clean)


@pytest.mark.parametrize(
    ("kind", "line", "message"),
    [
        ("libffm", "1 2:3:1 4:5", "column 3: expected field:feature:value"),
        ("libffm", "1 2:-3:1", "column 2: expected field:feature:value"),
        ("libffm", "1 10000:3:1", "with a field below 10,000, found '10000:3:1'"),
        ("libffm", "1 2:3:", "column 2: expected field:feature:value"),
        ("libffm", "1 2:3:1 2:4:x", "column field_2:values: expected a finite number, found 'x'"),
        ("libffm", "2:3:1", "column label: expected a finite number, found ''"),
        ("libsvm", "1 2:3:1", "column 2: expected feature:value, found '2:3:1'"),
        ("libsvm", "1 2:é", "column 2: expected feature:value"),
        ("libsvm", "1 2:nan", "column features:values: expected a finite number, found 'nan'"),
        ("libsvm", "1,2 2:1", "column label: expected a finite number, found '1,2'"),
        ("libsvm", "\x0c\x0c", "expected feature:value"),
    ],
)
def test_a_bad_line_is_named(cli, tmp_path, kind, line, message):
    path, lines = tmp_path / "in.txt", sparse_lines(kind)
    path.write_text("".join([*lines[:150], "\n", line + "\n", *lines[150:]]), encoding="utf-8")
    status, _, error = cli("prepare", kind, path, "--out", tmp_path / "data")
    assert status == 2
    assert f"{path}, line 152, " in error
    assert message in error
    assert list(tmp_path.iterdir()) == [path]


def test_a_table_is_not_scored_as_rows_without_features(tmp_path):
    train(prepared("libffm", tmp_path, "".join(sparse_lines("libffm")))[1], "lr", tmp_path / "run", workers=1, epochs=1)
    (tmp_path / "in.csv").write_text("user,item\n1,2\n")
    with pytest.raises(UserError, match="line 1, column label: expected a finite number, found 'user,item'"):
        predict(tmp_path / "run", tmp_path / "in.csv", tmp_path / "out.csv")
