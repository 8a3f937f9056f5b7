"""Data prepared with --like keeps the earlier ids, and --extend appends to them."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from days import CLICK_ROLES, COLUMNS, catalogue_day, click_day, interaction_day, interaction_rows, triples_day
from samples import contents, line, read_split, vocabulary
from tables import save
from test_prepare_workers import ranks  # noqa: F401

from rec_dist import UserError, prepare
from rec_dist.core.schema import Schema
from rec_dist.data.graphs import Graph
from rec_dist.data.histories import Histories, load_categories
from rec_dist.preparation.waiting import MOST_ABSENCES, Waiting

ALL = {"ratios": "1,0,0"}


def write_tokens(kind, path, tokens):
    """One field of ids. Returns the file and that field's name."""
    if kind in ("table", "avazu"):
        rows = [{"label": n % 2, "click": n % 2, "hour": 14102100, "ad": token} for n, token in enumerate(tokens)]
        unused = "click" if kind == "table" else "label"
        return save(path.with_suffix(".csv"), [{k: v for k, v in row.items() if k != unused} for row in rows]), "ad"
    lines = {
        "criteo": lambda n, token: line(n % 2, C1=token),
        "libffm": lambda n, token: f"{n % 2} 0:{token}:1\n",
        "libsvm": lambda n, token: f"{n % 2} {token}:1\n",
    }
    path.write_text("".join(lines[kind](n, token) for n, token in enumerate(tokens)))
    return path, None


def chain(folder, days, kind="table", **first):
    """Prepare each day's tokens after the day before, and yield the field's vocabulary."""
    for day, tokens in enumerate(days):
        raw, name = write_tokens(kind, folder / f"raw{day}", tokens)
        settings = {"like": folder / str(day - 1), "extend": True} if day else ALL | first
        schema = prepare(kind, raw, folder / str(day), **settings)
        yield vocabulary(folder / str(day), name or next(f.name for f in schema.fields if f.kind == "category"))


@pytest.mark.parametrize("kind", ["table", "avazu", "criteo", "libffm", "libsvm"])
def test_a_value_gets_its_id_on_the_day_that_its_count_is_reached(tmp_path, kind):
    rng, total, expected = np.random.default_rng(0), Counter(), []
    days = [[str(token) for token in 10 * day + rng.integers(60, size=100)] for day in range(4)]
    for tokens, found in zip(days, chain(tmp_path, days, kind, min_count=4), strict=True):
        total.update(tokens)
        new = {token for token, count in total.items() if count >= 4} - set(expected)
        assert new
        assert found[: len(expected)] == expected
        assert sorted(found[len(expected) :]) == sorted(new)
        counts = [total[token] for token in found[len(expected) :]]
        assert counts == sorted(counts, reverse=True)
        expected = found


def test_a_capped_field_takes_the_most_frequent_and_lets_the_others_wait(tmp_path):
    days = [list("aaabb"), list("cccccdddeeee"), list("fffffffff")]
    assert list(chain(tmp_path, days, min_count=2, max_ids="ad=3")) == [list("ab"), list("abc"), list("abc")]
    raw, messages = write_tokens("table", tmp_path / "last", list("dedd"))[0], []
    prepare("table", raw, tmp_path / "3", like=tmp_path / "2", extend=True, max_ids="ad=4", report=messages.append)
    assert vocabulary(tmp_path / "3", "ad") == list("abcd")  # 6 against e's 5, and f does not occur
    assert "ad is full at max_ids=4: 1 more" in str(messages)


def test_waiting_values_are_bounded_in_number_and_age(tmp_path):
    days = [["often", "often", *(f"{day}-{n}" for n in range(40))] for day in range(3)]
    assert list(chain(tmp_path, days, min_count=6, max_waiting=10)) == [[], [], ["often"]]
    assert [len(pq.read_table(tmp_path / f"{day}/counts/ad.parquet")) for day in range(3)] == [10, 10, 10]
    waiting, ages = Waiting.fresh(np.uint64([7]), np.array([1])), 0
    while len((waiting := waiting.aged()).keys):
        ages += 1
    assert ages == MOST_ABSENCES


def test_held_out_rows_neither_admit_a_value_nor_count_for_later(tmp_path):
    list(chain(tmp_path, [list("aaabbbbc")], min_count=3, max_ids="ad=1"))
    train, held_out = (write_tokens("table", tmp_path / text, list(text))[0] for text in ("cd", "aaccccddddd"))
    prepare("table", train, tmp_path / "1", valid=held_out, like=tmp_path / "0", extend=True, max_ids="ad=9")
    prepare("table", train, tmp_path / "2", like=tmp_path / "1", extend=True, **ALL)
    assert [vocabulary(tmp_path / day, "ad") for day in "12"] == [["b"], ["b", "c"]]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    prepare("table", click_day(folder, 0), folder / "data", gap=5, seed=3, ratios="6,2,2", **CLICK_ROLES)
    return folder / "data"


def test_the_same_rows_like_their_data_are_that_data(first, tmp_path):
    prepare("table", click_day(tmp_path, 0), tmp_path / "inherited", like=first)
    prepare("table", click_day(tmp_path, 0), tmp_path / "repeated", like=first, numeric="PRICE", **CLICK_ROLES)
    assert contents(tmp_path / "inherited") == contents(tmp_path / "repeated") == contents(first)


@pytest.mark.parametrize("extend", [False, True])
def test_rows_are_encoded_with_the_earlier_ids_and_ranges(first, tmp_path, cli, extend):
    raw, data = click_day(tmp_path, 1), tmp_path / "data"
    assert (
        cli("prepare", "table", raw, "--out", data, "--like", first, "--ratios", "1,0,0", *["--extend"] * extend)[0]
        == 0
    )
    before, items = vocabulary(first, "item"), vocabulary(data, "item")
    assert items[: len(before)] == before
    assert (len(items) > len(before)) == extend
    numbers = pq.read_table(data / "provenance/train-00000.parquet")["__row__"]
    rows, stored = pq.read_table(raw).take(numbers), read_split(data, "train")
    assert len(stored) == 300
    ids = {item: n for n, item in enumerate(items, 1)}
    assert stored["item"].to_pylist() == [ids.get(item, len(ids) + 1) for item in rows["item"].to_pylist()]
    edges = Schema.load(first).named_fields["price"].edges
    assert stored["price"].to_pylist() == (1 + np.searchsorted(edges, np.float32(rows["price"]))).tolist()


def test_several_ranks_extend_to_the_same_bytes(first, tmp_path, ranks):  # noqa: F811
    settings = {"like": first, "extend": True, "max_ids": {"item": 36}, "max_waiting": 25}
    prepare("table", click_day(tmp_path, 1), tmp_path / "one", **settings)
    ranks(3)
    prepare("table", click_day(tmp_path, 1), tmp_path / "three", **settings)
    assert contents(tmp_path / "one") == contents(tmp_path / "three")


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("table", {"like": None, "extend": True}, "name that with --like"),
        ("criteo", {}, "was prepared from table, and these files are criteo"),
        ("table", {"numeric": "site"}, "--numeric site cannot change with --like.*categorical"),
        ("table", {"share": "site,shop"}, "do not share a table"),
        ("table", {"dense": "raw"}, "dense=raw cannot change with --like.*bucket"),
        ("table", {"weight": "price"}, "weight=price cannot change"),
        ("table", {"min_count": 7}, "no effect without --extend"),
        ("table", {"extend": True, "max_ids": "items=5"}, "did you mean 'item'"),
        ("table", {"split": "user"}, "needs a column of users"),
    ],
)
def test_what_would_change_the_encoding_is_refused(first, tmp_path, kind, settings, message):
    with pytest.raises(UserError, match=message):
        prepare(kind, click_day(tmp_path, 1), tmp_path / "data", **{"like": first} | settings)
    assert not (tmp_path / "data").exists()


def test_data_can_be_extended_in_place_and_needs_no_shards_for_it(first, tmp_path):
    data = shutil.copytree(first, tmp_path / "data", ignore=shutil.ignore_patterns("train", "provenance"))
    prepare("table", click_day(tmp_path, 1), data, like=data, extend=True, overwrite=True)
    prepare("table", click_day(tmp_path, 1), tmp_path / "beside", like=first, extend=True)
    assert contents(data) == contents(tmp_path / "beside")


def pairs_of(data):
    histories = Histories.load(data, Schema.load(data))
    users, items = vocabulary(data, "user"), vocabulary(data, "item")
    found = zip(histories.owners, histories.items, histories.parts, strict=True)
    return {(users[user], items[item - 1]): split for user, item, split in found}


@pytest.mark.parametrize("extend", [False, True])
@pytest.mark.parametrize("protocol", ["din", "comirec", "kgat"])
def test_histories_and_graphs_keep_their_ids(tmp_path, protocol, extend):
    kind, names = ("kgat", "item user entity relation") if protocol == "kgat" else ("interactions", "item category")
    for day, settings in enumerate(
        [COLUMNS | ALL | {"protocol": protocol}, {"like": tmp_path / "0", "extend": extend}]
    ):
        beside = {"triples": triples_day(tmp_path, day)} if kind == "kgat" else {"items": catalogue_day(tmp_path, day)}
        least = {"min_count": 1} if kind != "kgat" and not day else {}
        schema = prepare(kind, interaction_day(tmp_path, day), tmp_path / str(day), **settings, **beside, **least)
        assert not schema.splits["valid"].rows + schema.splits["test"].rows
    before, now = ({name: vocabulary(tmp_path / day, name) for name in names.split()} for day in "01")
    for name, values in before.items():
        assert now[name][: len(values)] == values
        assert (len(now[name]) > len(values)) == extend
    pairs = {(row["who"], row["what"]) for row in interaction_rows(1)}
    known = {(user, item) for user, item in pairs if item in now["item"] and user in now.get("user", [user])}
    assert pairs_of(tmp_path / "1").keys() == known
    assert (known == pairs) == extend
    if kind == "kgat":
        graph = Graph.load(tmp_path / "1", schema)
        assert graph.user_nodes[1:-1].all()  # also those who stayed away
        assert graph.item_nodes[1:-1].all()
    else:
        categories = [now["category"][n - 1] for n in load_categories(tmp_path / "1", schema)[1:-1]]
        assert categories == [f"c{int(item[1:]) // 4}" for item in now["item"]]


def test_users_stay_in_their_split(tmp_path):
    prepare(
        "interactions",
        interaction_day(tmp_path, 0),
        tmp_path / "0",
        protocol="comirec",
        user="who",
        item="what",
        time="at",
        split="user",
        ratios="2,1,1",
    )
    prepare("interactions", interaction_day(tmp_path, 1), tmp_path / "1", like=tmp_path / "0", extend=True)
    before, now = ({user: split for (user, _), split in pairs_of(tmp_path / day).items()} for day in "01")
    both = before.keys() & now.keys()
    assert {before[user] for user in both} == {0, 1, 2}
    assert all(before[user] == now[user] for user in both)


def test_items_are_counted_over_days_but_once_for_each_interaction(tmp_path):
    rows = [{"user": "u", "item": item, "time": time} for time, item in enumerate("aaabbc" + "c" + "cba")]
    files = [rows[:6], rows[:7], [*rows[:2], *rows[7:]]]
    for day, part in enumerate(files):
        settings = {"like": tmp_path / str(day - 1), "extend": True} if day else {"min_count": 3} | ALL
        prepare(
            "interactions", save(tmp_path / f"{day}.csv", part), tmp_path / str(day), protocol="comirec", **settings
        )
    assert [sorted(vocabulary(tmp_path / day, "item")) for day in "012"] == [["a"], ["a"], ["a", "b", "c"]]


def test_comirecs_own_files_are_renumbered_by_raw_id(tmp_path):
    for day in range(2):
        settings = COLUMNS | {"protocol": "comirec", "split": "user", "text_files": "book", "min_count": 1}
        prepare("interactions", interaction_day(tmp_path, day), tmp_path / str(day), **settings)
    prepare("comirec", tmp_path / "1/comirec", tmp_path / "data", like=tmp_path / "0", extend=True)
    assert vocabulary(tmp_path / "data", "item")[:25] == vocabulary(tmp_path / "0", "item")
    assert pairs_of(tmp_path / "data") == pairs_of(tmp_path / "1")


@pytest.fixture
def linked(tmp_path):
    """A graph of day 0, and one of both days whose links lack the items that have gone. Returns the messages."""
    triples = save(tmp_path / "facts.csv", [{"head": f"e{n}", "relation": "is", "tail": n % 3} for n in range(40)])
    rows, messages = [], []
    for day, given in enumerate([{"user": "who", "item": "what"}, {"like": tmp_path / "0", "extend": True}]):
        links = [{"what": f"i{n}", "entity": f"e{n}"} for n in range(5 * day, 5 * day + 25)]
        rows += interaction_rows(day)
        raw, given["links"] = save(tmp_path / f"{day}.csv", rows), save(tmp_path / f"links{day}.csv", links)
        prepare("kgat", raw, tmp_path / str(day), triples=triples, report=messages.append, **given)
    return messages


def test_a_graph_holds_out_no_pair_that_the_earlier_one_had_in_training(linked, tmp_path):
    before, now = pairs_of(tmp_path / "0"), pairs_of(tmp_path / "1")
    assert {now[pair] for pair, split in before.items() if split == 0} == {0}
    assert set(now.values()) == {0, 1, 2}
    assert "interactions to hold out stay in training" in str(linked)


def test_an_item_that_the_links_no_longer_list_keeps_its_entity(linked, tmp_path):
    data = tmp_path / "1"
    entities, nodes = vocabulary(data, "entity"), Graph.load(data, Schema.load(data)).item_nodes[1:-1]
    assert [entities[node - 1] for node in nodes] == [f"e{item[1:]}" for item in vocabulary(data, "item")]


def test_new_items_without_a_catalogue_are_reported_and_an_idle_cap_is_refused(tmp_path):
    old, raw, messages = tmp_path / "0", interaction_day(tmp_path, 1), []
    prepare(
        "interactions", interaction_day(tmp_path, 0), old, protocol="din", items=catalogue_day(tmp_path, 0), **COLUMNS
    )
    prepare("interactions", raw, tmp_path / "1", like=old, extend=True, report=messages.append)
    assert f"25 items keep their category from {old}, and 5 have none" in str(messages)
    with pytest.raises(UserError, match=r"max_ids.* has no effect without --extend"):
        prepare("interactions", raw, tmp_path / "2", like=old, max_ids=3)


def test_a_gap_is_refused_where_the_inherited_ratios_hold_nothing_out(first, tmp_path):
    prepare("table", click_day(tmp_path, 1), tmp_path / "1", like=first, **ALL)
    with pytest.raises(UserError, match="gap has no effect"):
        prepare("table", click_day(tmp_path, 2), tmp_path / "2", like=tmp_path / "1", gap=9)


@pytest.mark.parametrize("folder", ["vocabularies", "counts"])
def test_what_the_earlier_data_lacks_is_named(first, tmp_path, folder):
    like = shutil.copytree(first, tmp_path / "like", ignore=shutil.ignore_patterns(folder))
    with pytest.raises(UserError, match=f"lacks {folder}/"):
        prepare("table", click_day(tmp_path, 1), tmp_path / "data", like=like)


def test_a_day_that_is_repeated_in_place_is_noticed(first, tmp_path):
    data, raw = shutil.copytree(first, tmp_path / "data"), click_day(tmp_path, 1)
    for repeated in (False, True):
        messages = []
        prepare("table", raw, data, like=data, extend=True, overwrite=True, report=messages.append)
        assert ("may now count twice" in str(messages)) == repeated


def test_data_survives_an_interrupt_just_as_it_is_replaced(first, tmp_path, monkeypatch):
    data, rename = shutil.copytree(first, tmp_path / "data"), Path.rename

    def interrupted(path, target):
        if ".partial-" in path.name:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare("table", click_day(tmp_path, 1), data, like=data, extend=True, overwrite=True)
    assert contents(data) == contents(first)


@pytest.mark.parametrize(
    ("split", "given", "kept"),
    [("user", "test", "user"), ("random", "valid", "random"), ("folds", "test", "time"), ("random", "gap", "time")],
)
def test_the_split_outlasts_a_day_with_other_held_out_rows_if_it_goes_with_them(tmp_path, split, given, kept):
    prepare("table", click_day(tmp_path, 0), tmp_path / "0", split=split, group="shop", **CLICK_ROLES)
    own = {given: 5 if given == "gap" else click_day(tmp_path, 3)}
    for day, settings in ((1, own), (2, {})):
        schema = prepare(
            "table", click_day(tmp_path, day), tmp_path / str(day), like=tmp_path / str(day - 1), **settings
        )
        assert schema.prepared_with["split"] == kept
        assert schema.splits["valid"].rows
