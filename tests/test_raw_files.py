"""Files as people save them give the same data as clean ones. Bad ones get a message, and leave nothing behind."""

import gzip

import pytest
from samples import contents, line

from rec_dist import prepare
from rec_dist.preparation import text
from rec_dist.preparation.criteo import COLUMNS

HEADER = "\t".join(COLUMNS) + "\n"


def each_line(content, change):
    return "".join("\t".join(change(row.split("\t"))) + "\n" for row in content.splitlines())


VARIANTS = {
    "commas": lambda s: s.replace("\t", ","),
    "semicolons": lambda s: s.replace("\t", ";"),
    "header": lambda s: HEADER + s,
    "header in another case": lambda s: HEADER.swapcase() + s,
    "header with another name for the label": lambda s: HEADER.replace("label", "click") + s,
    "header with other names": lambda s: "\t".join(f"column_{n}" for n in range(40)) + "\n" + s,
    "header of column numbers": lambda s: "\t".join(map(str, range(40))) + "\n" + s,
    "columns in another order": lambda s: each_line(HEADER + s, lambda cells: cells[::-1]),
    "index column": lambda s: "\t" + HEADER + each_line(s, lambda cells: ["7", *cells]),
    "crlf": lambda s: (HEADER + s).replace("\n", "\r\n"),
    "cr": lambda s: s.replace("\n", "\r"),
    "byte-order mark": lambda s: "\ufeff" + s,
    "byte-order mark and header": lambda s: "\ufeff" + HEADER + s,
    "blank lines": lambda s: "\n" + s.replace("\n", "\n\n"),
    "spaces around values": lambda s: each_line(HEADER + s, lambda cells: [f" {cell}  " for cell in cells]) + "  \n",
    "delimiter at the end": lambda s: s.replace("\n", "\t\n"),
    "no last newline": lambda s: s[:-1],
    "quotes": lambda s: each_line(HEADER + s, lambda cells: [f'"{cell}"' for cell in cells]).replace("\t", ","),
    "decimals": lambda s: each_line(s, lambda cells: [cell and cell + ".0" for cell in cells[:14]] + cells[14:]),
}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100_000)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_data(raw, data, tmp_path, variant):
    (tmp_path / "in.csv").write_bytes(VARIANTS[variant](raw.read_text()).encode())
    prepare("criteo", tmp_path / "in.csv", tmp_path / "data")
    assert contents(tmp_path / "data") == contents(data)


def test_gzip_in_several_members(raw, data, tmp_path):
    content = raw.read_bytes()
    (tmp_path / "day_0.gz").write_bytes(gzip.compress(content[:1234]) + gzip.compress(content[1234:]))
    prepare("criteo", tmp_path / "day_0.gz", tmp_path / "data")
    assert contents(tmp_path / "data") == contents(data)


BAD_LINES = {
    "short row": (b"1\t2\t3\n", "column I3: expected 40 columns, found 3"),
    "long row": (line().encode()[:-1] + b"\tmore\n", "column C26: expected 40 columns, found 41"),
    "label 2": (line(2).encode(), "column label: expected 0 or 1, found '2'"),
    "label 0.5": (line(0.5).encode(), "column label: expected 0 or 1, found '0.5'"),
    "no label": (line("").encode(), "column label: expected 0 or 1, found ''"),
    "word for a label": (line("yes").encode(), "column label: expected 0 or 1, found 'yes'"),
    "word for a number": (line(I4="many").encode(), "column I4: expected a finite number, found 'many'"),
    "infinity": (line(I13="inf").encode(), "column I13: expected a finite number, found 'inf'"),
    "not utf-8": (line(C1="é").encode("latin-1"), "column 15: not UTF-8"),
    "open quote": (line(C26='"a').encode(), "is a quote left open"),
    "endless line": (b"1" * 3_000_000 + b"\n", "longer than the limit"),
}


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("number", [3, 2500])
@pytest.mark.parametrize("fault", BAD_LINES)
def test_a_bad_line_is_named(cli, raw, tmp_path, fault, number, newline):
    bad, message = BAD_LINES[fault]
    lines = [HEADER.encode(), b"\n", *raw.read_bytes().splitlines(keepends=True)]
    lines.insert(number - 1, bad)
    path = tmp_path / "in.txt"
    path.write_bytes(b"".join(lines).replace(b"\n", newline))
    status, out, error = cli("prepare", "criteo", raw, path, "--out", tmp_path / "data")
    assert (status, out) == (2, "")
    assert f"{path}, line {number}" in error
    assert message in error
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("in.txt", lambda good: b"", "has no rows"),
        ("in.txt", lambda good: HEADER.encode() + b"\n", "has no rows"),
        ("in.gz", lambda good: b"", "has no rows"),
        ("in.gz", lambda good: gzip.compress(good)[:-5000], "cut off"),
        ("in.gz", lambda good: gzip.compress(good)[:-4], "cut off"),
        ("in.gz", lambda good: good, "cut off or damaged"),
        ("in.csv", lambda good: (good + line(I5="1.065").encode()).replace(b"\t", b";"), "3001, column I5: the point"),
        ("in.txt", gzip.compress, "must end in .gz"),
        ("in.txt", lambda good: line()[2:].encode() * 5, "without labels"),
        ("in.txt", lambda good: HEADER.replace("C7\t", "C07\t").encode() + good, "column C7"),
    ],
)
def test_a_bad_file_is_named(cli, raw, tmp_path, name, make, message):
    path = tmp_path / name
    path.write_bytes(make(raw.read_bytes()))
    status, _, error = cli("prepare", "criteo", path, "--out", tmp_path / "data")
    assert status == 2
    assert f"{path}, line " in error
    assert message in error
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_given_twice_is_refused(cli, raw, tmp_path):
    status, _, error = cli("prepare", "criteo", raw, raw, "--out", tmp_path / "data")
    assert (status, "given twice" in error) == (2, True)


def test_data_is_replaced_only_on_request_and_only_by_a_whole_one(cli, raw, tmp_path):
    out, bad = tmp_path / "data", tmp_path / "bad.txt"
    bad.write_text(line(3))
    prepare("criteo", raw, out)
    before = contents(out)
    assert "--overwrite" in cli("prepare", "criteo", raw, "--out", out, "--seed", 1)[2]
    assert cli("prepare", "criteo", bad, "--out", out, "--overwrite")[0] == 2
    assert contents(out) == before
    assert cli("prepare", "criteo", raw, "--out", out, "--seed", 1, "--overwrite")[0] == 0
    assert contents(out) != before
    (out / "test" / "notes.txt").write_text("mine")
    assert "notes.txt" in cli("prepare", "criteo", raw, "--out", out, "--overwrite")[2]
    assert sorted(tmp_path.iterdir()) == [bad, out]
