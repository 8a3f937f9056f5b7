"""Amazon's files, lines of items, and ComiRec's text files."""

import gzip
import json
import re

import pytest
from behaviour import content, interactions, naive_items, stored, stored_categories, stored_items, vocabulary

import rec_dist
from rec_dist.core.errors import UserError

LOG = interactions(600)
ITEMS = sorted({item for _, item, _ in LOG})
DECOY = """it's {"asin": "x", 'asin': 'y', 'categories': [['z']]} \\"""
REVIEW = {"reviewText": DECOY, "style": {"asin": "nested", "reviewerID": [{}]}, "helpful": [0, 1]}
REVIEWS = {
    "2014.json.gz": lambda u, i, t: json.dumps({"reviewerID": u, "asin": i, **REVIEW, "unixReviewTime": t}),
    "literals.txt": lambda u, i, t: repr({**REVIEW, "unixReviewTime": t, "asin": i, "reviewerID": u}),
    "escaped.json": lambda u, i, t: f' {{ "reviewerID" :"\\u0041{u[1:]}","asin":"{i}" , "unixReviewTime":{t}.0 }} \r',
    "2023.jsonl": lambda u, i, t: json.dumps({"asin": "v", "parent_asin": i, "user_id": u, "timestamp": 1000 * t}),
    "2014.csv": lambda u, i, t: f"{u},{i},5.0,{t}",
    "2018.csv": lambda u, i, t: f"{i},{u},5.0,{t}",
    "2023.csv.gz": lambda u, i, t: f"{u},{i},5.0,{1000 * t}",
}


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def reviews(folder, name="2014.json.gz", log=LOG):
    header = ["user_id,parent_asin,rating,timestamp"] * (name == "2023.csv.gz")
    return write(folder / name, header + [REVIEWS[name](*row) for row in log])


def records(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(map(json.loads, file))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("rec_dist.preparation.text.BLOCK_BYTES", 16_000)


@pytest.mark.parametrize("name", REVIEWS)
def test_every_edition_of_the_reviews_gives_the_same_histories(tmp_path, name):
    rec_dist.prepare("amazon", reviews(tmp_path, name), tmp_path / "data", protocol="din")
    assert stored_items(tmp_path / "data") == naive_items(LOG)


def test_seconds_and_milliseconds_can_be_mixed(tmp_path):
    files = [reviews(tmp_path, "2023.jsonl", LOG[:300]), reviews(tmp_path, "2018.csv", LOG[300:])]
    rec_dist.prepare("amazon", files, tmp_path / "data", protocol="din")
    assert stored_items(tmp_path / "data") == naive_items(LOG)


@pytest.mark.parametrize(("protocol", "expected"), [("comirec", "first"), ("din", "last")])
def test_each_protocol_takes_its_own_category_path(tmp_path, protocol, expected):
    def name(path, item):
        return path + ["", ", ]", "'s", ' "Café"', " \\ ' \""][int(item[-1]) % 5]

    def line(item):
        paths = [["Books", name("first", item)], ["Other"], ["Kindle", "eBooks", name("last", item)]]
        return repr({"title": DECOY, "asin": item, "related": {"categories": []}, "categories": paths, "price": 1.5})

    meta = write(tmp_path / "meta.json.gz", map(line, ["unreviewed0", *ITEMS]))
    rec_dist.prepare("amazon", reviews(tmp_path), tmp_path / "data", protocol=protocol, meta=meta)
    found = stored_categories(tmp_path / "data")
    assert found == {item: name(expected, item) for item in vocabulary(tmp_path / "data")}


@pytest.mark.parametrize("keys", [("asin", "category"), ("asin", "categories"), ("parent_asin", "categories")])
def test_later_metadata_has_one_path(tmp_path, keys):
    paths = {item: ["All", f"é/😀{item[-1]}"] for item in ITEMS[3:]} | {ITEMS[1]: [], ITEMS[2]: None}
    meta = write(tmp_path / "meta.jsonl", (json.dumps(dict(zip(keys, pair, strict=True))) for pair in paths.items()))
    rec_dist.prepare("amazon", reviews(tmp_path), tmp_path / "data", protocol="din", meta=meta)
    assert stored_categories(tmp_path / "data") == {item: (paths.get(item) or [None])[-1] for item in ITEMS}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("open('RAN', 'w')}", "column categories: expected JSON or a Python literal"),
        ("[" * 5000 + "]" * 5000 + "}", "column categories: expected JSON or a Python literal"),
        ("[[1]]}", "column categories: expected a list of categories"),
        ("[['cut", "column 40: expected one whole"),
        ("[]} {}", "column 42: expected one whole"),
        ("'" + "x" * 2**20 + "'}", "the line is longer than the limit"),
    ],
    ids=range(6),
)
def test_metadata_is_never_run(tmp_path, cli, monkeypatch, value, message):
    monkeypatch.chdir(tmp_path)
    meta = write(tmp_path / "meta.json", ["{'asin': 'a'}", "", f"{{'asin': '{ITEMS[0]}', 'categories': {value}"])
    status, _, error = cli("prepare", "amazon", reviews(tmp_path), "--meta", meta, "--protocol", "din", "--out", "data")
    assert status == 2
    assert re.search(f"meta.json, line 3[,:] {message}", error)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2014.json.gz", "meta.json"]


@pytest.mark.parametrize(
    ("kind", "lines", "message"),
    [
        ("amazon", [REVIEWS["2014.json.gz"](*LOG[0]), '{"reviewerID": "u", "unixReviewTime": 1}'], "2, column asin"),
        ("amazon", [REVIEWS["2014.json.gz"]("u", "i", "soon")], "1, column unixReviewTime: expected a finite"),
        ("amazon", [REVIEWS["2014.json.gz"](["u"], "i", 1)], "1, column reviewerID: expected text"),
        ("amazon", ["{'asin': 'a', 'categories': []}"], "1: expected Amazon's reviews"),
        ("amazon", ["1,2,5.0,3"], "1: cannot tell whether column 1 or 2"),
        ("amazon", ["1,2,3"], "1: expected JSON, or 4 columns"),
        ("amazon", [], "1: the file has no rows"),
        ("sequences", ["a 1 2", "b 1,2"], "2, column 2: expected ids parted by spaces"),
        ("sequences", ["a 1 2", "", "b 3", "a 4"], "4, column 1: user 'a' has a line already"),
        ("sequences", ["user_id items", "a 1 2"], "1, column 1: these lines take no header"),
        ("sequences", ["a", "b"], "1, column 2: expected a user and then items"),
    ],
)
def test_faults_are_named_by_line(tmp_path, kind, lines, message):
    with pytest.raises(UserError, match=f"raw.txt, line {message}"):
        rec_dist.prepare(kind, write(tmp_path / "raw.txt", lines), tmp_path / "data", protocol="din")


def test_lines_keep_their_order_however_they_are_spaced(tmp_path):
    expected = naive_items(LOG)
    lines = [f"{user}\t{'  '.join(items)} \r" for user, items in expected.items()]
    raw = write(tmp_path / "lines.txt", ["\ufeff" + lines[0], "", "\t", "idle", *lines[1:]])
    rec_dist.prepare("sequences", raw, tmp_path / "data", protocol="din")
    assert stored_items(tmp_path / "data") == expected
    with pytest.raises(UserError, match="needs times"):
        rec_dist.prepare("sequences", raw, tmp_path / "timed", protocol="din", split="time")


def without_times(data):
    """ComiRec's files have only positions, and nothing of the items that were left out."""
    lost = ("histories/events.parquet", "counts/item.parquet")
    return {path: stored for path, stored in content(data).items() if str(path) not in lost}


def test_comirec_files_are_written_as_released_and_read_back(tmp_path):
    meta = write(tmp_path / "meta.json", (repr({"asin": i, "categories": [[f"a, {i[-1]}"]]}) for i in ITEMS[1:]))
    data, settings = tmp_path / "data", {"protocol": "comirec", "meta": meta, "text_files": "book"}
    for overwrite in (False, True):
        first = rec_dist.prepare("amazon", reviews(tmp_path), data, overwrite=overwrite, **settings)
    ids = {item: n for n, item in enumerate(vocabulary(data), 1)}
    for index, split in enumerate(("train", "valid", "test")):
        users = enumerate(stored(data).values())
        lines = [f"{user},{ids[item]},{at}" for user, parts in users for at, item in enumerate(parts[index])]
        assert (data / f"comirec/book_{split}.txt").read_text().splitlines() == lines
    second = rec_dist.prepare("comirec", data / "comirec", tmp_path / "again")
    assert content(tmp_path / "again") == without_times(data)
    untimed = first.sequences.model_copy(update={"events": None, "counted_until": None})
    assert (second.fields, second.sequences) == (first.fields, untimed)
    assert second.splits == {name: split.model_copy(update={"period": None}) for name, split in first.splits.items()}


RELEASE = {"train": ["0,9,1", "3,2,0", "0,4,0", "0,4,2"], "valid": ["1,2,0", "1,9,1"], "test": ["2,1,0", "2,2,0"]}


def release(folder, **parts):
    for part, lines in (RELEASE | parts).items():
        if lines is not None:
            write(folder / f"x_{part}.txt", lines)
    return folder


def test_comirec_files_without_categories_are_read_back(tmp_path):
    rec_dist.prepare("amazon", reviews(tmp_path), tmp_path / "data", protocol="comirec", text_files="book")
    rec_dist.prepare("comirec", tmp_path / "data/comirec", tmp_path / "again")
    assert content(tmp_path / "again") == without_times(tmp_path / "data")


def test_comirec_files_without_maps_keep_their_numbers(tmp_path):
    rec_dist.prepare("comirec", release(tmp_path / "raw", item_cate=["4,2", "70,1"]), tmp_path / "data")
    assert vocabulary(tmp_path / "data") == list("123456789")
    expected = {"0": (["4", "9", "4"], [], []), "1": ([], ["2", "9"], []), "2": ([], [], ["1", "2"])}
    assert stored(tmp_path / "data") == expected | {"3": (["2"], [], [])}
    assert stored_categories(tmp_path / "data") == dict.fromkeys("123456789") | {"4": "2"}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"test": ["2,1,0", "0,1,3"]}, "x_test.txt, line 2, column user: user '0' is in an earlier split"),
        ({"valid": ["1,0,0"]}, "x_valid.txt, line 1, column item: expected a whole number from 1"),
        ({"valid": ["1,B0001,0"]}, "x_valid.txt, line 1, column item: expected a whole number"),
        ({"valid": ["1,2"]}, "x_valid.txt, line 1, column time: expected 3 columns"),
        ({"valid": None}, "no file such as book_valid.txt"),
        ({"train": []}, "x_train.txt, line 1: the file has no rows"),
        ({"item_map": ["a,1", "b,2"]}, "x_train.txt, line 1, column item: .* to 2, as in x_item_map.txt"),
        ({"item_map": ["a,1", "a,2"]}, "x_item_map.txt, line 2, column 1: 'a' is listed twice"),
        ({"item_map": ["a,1", "b,3"]}, "x_item_map.txt, column 2: .* 2 is not next"),
        ({"item_map": ["a,1", "b,two"]}, "x_item_map.txt, line 2, column 2: expected a whole number"),
        ({"item_map": ["a,1", "b;2"]}, "x_item_map.txt, line 2, column 2: expected raw,number"),
        ({"item_cate": ["70,1"]}, "share no item"),
        ({"y_train": []}, "two data sets"),
    ],
)
def test_faults_in_comirec_files_are_named(tmp_path, parts, message):
    with pytest.raises(UserError, match=message):
        rec_dist.prepare("comirec", release(tmp_path / "raw", **parts), tmp_path / "data")


def test_real_2014_reviews_and_the_wrong_metadata(real, cli, tmp_path):
    meta, raw = sorted((real / "amazon_2014").glob("*.gz"))
    words = ["prepare", "amazon", raw, "--protocol", "din", "--out", tmp_path / "data"]
    status, _, error = cli(*words, "--meta", meta)
    assert (status, "share no item" in error, list(tmp_path.iterdir())) == (2, True, [])
    assert "1,429 users, 900 items, 0 categories, 10,261 interactions" in cli(*words)[1]
    log = [(row["reviewerID"], row["asin"], row["unixReviewTime"]) for row in records(raw)]
    assert stored_items(tmp_path / "data") == naive_items(log)


@pytest.mark.parametrize(
    ("year", "keys"),
    [(2018, "reviewerID asin unixReviewTime category"), (2023, "user_id parent_asin timestamp categories")],
)
def test_real_gift_cards(real, tmp_path, year, keys):
    user, item, time, category = keys.split()
    [meta], [raw] = ((real / f"amazon_{year}").glob(pattern) for pattern in ("meta*", "[!m]*"))
    rec_dist.prepare("amazon", raw, tmp_path, meta=meta, protocol="comirec", min_count=1)
    assert stored_items(tmp_path) == naive_items([(row[user], row[item], row[time]) for row in records(raw)])
    expected = {row[item]: row[category][-1] for row in records(meta) if row[category]}
    assert stored_categories(tmp_path) == {item: expected.get(item) for item in vocabulary(tmp_path)}


def test_real_beauty(real, tmp_path):
    raw = real / "beauty/Beauty.txt.gz"
    schema = rec_dist.prepare("sequences", raw, tmp_path, protocol="comirec")
    lines = map(str.split, gzip.decompress(raw.read_bytes()).decode().splitlines())
    assert stored_items(tmp_path) == {user: items for user, *items in lines}
    assert (schema.splits["valid"].rows, schema.splits["test"].rows) == (2236, 2237)
