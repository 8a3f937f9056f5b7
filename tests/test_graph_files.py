"""KGAT's text files, and tables of interactions, triples and links, against a graph built with plain sets."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest
from behaviour import content, stored, vocabulary
from tables import save

import rec_dist
from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.data.graphs import Graph
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph


def draw(seed, *sizes, count):
    """Rows of small numbers, with repeats."""
    return [tuple(map(str, row)) for row in np.random.default_rng(seed).integers(sizes, size=(count, len(sizes)))]


TRAIN, TEST, TRIPLES = draw(0, 40, 50, count=400), draw(1, 45, 60, count=90), draw(2, 35, 4, 35, count=120)
NAMED = [(f"u{user}", f"i{item}") for user, item in TRAIN]
FACTS = [(f"m.{head}", f"is {relation}", f"m.{tail}") for head, relation, tail in TRIPLES]
LINKS = [(f"i{item}", f"m.{item // 2 + 15}") for item in range(5, 55)]  # two to an entity, and some to no known one


def as_lines(pairs):
    users = dict.fromkeys(user for user, _ in pairs)
    return [" ".join([user, *(item for owner, item in pairs if owner == user)]) for user in users]


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


@pytest.fixture
def release(tmp_path):
    def call(files=None, out="data", **settings):
        usual = {"train": as_lines(TRAIN), "test": as_lines(TEST), "kg_final": map(" ".join, TRIPLES)}
        for name, lines in (usual | (files or {})).items():
            if lines is not None:
                write(tmp_path / f"raw-{out}" / (name if "." in name else f"{name}.txt"), lines)
        rec_dist.prepare("kgat", tmp_path / f"raw-{out}", tmp_path / out, **settings)
        return tmp_path / out

    return call


@pytest.fixture
def tables(tmp_path):
    def call(rows=NAMED, facts=FACTS, pairs=LINKS, headers=("", "", ""), mark=",", out="data", **settings):
        paths = [
            part and write(tmp_path / f"{out}.{name}", [mark.join(row) for row in [header.split(), *part] if row])
            for name, header, part in zip(("inter", "kg", "link"), headers, (rows, facts, pairs), strict=True)
        ]
        rec_dist.prepare("kgat", paths[0], tmp_path / out, triples=paths[1], links=paths[2], **settings)
        return tmp_path / out

    return call


def pairs_of(data):
    """Each split's (user, item), in raw ids."""
    return [sorted((user, item) for user, parts in stored(data).items() for item in parts[n]) for n in range(3)]


def check_graph(data, triples, links=None):
    """Nodes are numbered as documented, and the edges are those of plain sets, in order."""
    schema = Schema.load(data)
    graph, training = Graph.load(data, schema), pairs_of(data)[0]
    entities, kinds = (load_vocabulary(data, f).to_pylist() for f in (schema.graph.entity, schema.graph.relation))
    assert sorted(entities) == sorted({end for head, _, tail in triples for end in (head, tail)})
    assert sorted(kinds) == sorted({relation for _, relation, _ in triples})
    users, items = list(stored(data)), vocabulary(data)
    entity_of = {item: item if links is None else dict(links).get(item) for item in items}
    as_node = {item: entity if entity in entities else ("item", item) for item, entity in entity_of.items()}
    trained_users, trained_items = map(set, zip(*training, strict=True))
    names = [None, *entities, *(("item", i) for i in items if i in trained_items and as_node[i] not in entities)]
    nodes = {name: n for n, name in enumerate([*names, *(("user", u) for u in users if u in trained_users)])}
    assert graph.user_nodes.tolist() == [0, *(nodes.get(("user", user), 0) for user in users), 0]
    assert graph.item_nodes.tolist() == [0, *(nodes.get(as_node[item], 0) for item in items), 0]
    edges = {(nodes[head], kinds.index(relation), nodes[tail]) for head, relation, tail in triples}
    edges |= {(nodes["user", user], len(kinds), nodes[as_node[item]]) for user, item in training}
    edges |= {(tail, relation + len(kinds) + 1, head) for head, relation, tail in edges}
    assert graph.nodes == len(nodes)
    heads = np.repeat(np.arange(graph.nodes), graph.degrees)
    assert list(zip(heads, graph.relations, graph.tails, strict=True)) == sorted(edges)


@pytest.mark.parametrize("seed", range(4))
def test_text_files_give_their_splits_and_the_graph_of_training(release, seed):
    train, test = draw(seed, 30, 60, count=200), draw(seed + 9, 35, 70, count=60)
    triples = draw(seed, 50, 3, 50, count=70)
    data = release({"train": as_lines(train), "test": as_lines(test), "kg_final": map(" ".join, triples)}, seed=seed)
    parts = pairs_of(data)
    assert (sorted(parts[0] + parts[1]), parts[2]) == (sorted(set(train)), sorted(set(test)))
    assert {user for user, _ in parts[0]} == {user for user, _ in train}
    assert parts[1]
    check_graph(data, triples)
    for column, ids in enumerate((list(stored(data)), vocabulary(data))):
        firsts = [min(n for n, part in enumerate(parts) if any(pair[column] == raw for pair in part)) for raw in ids]
        assert firsts == sorted(firsts)


def test_validation_is_a_tenth_even_of_short_lists_and_follows_the_seed(release):
    train = [(str(user), str(user % 7 + n)) for user in range(2000) for n in range(3)]
    lines = [f"{user} {user % 7} {user % 7 + 1} {user % 7 + 2}" for user in range(2000)]
    first, other = (pairs_of(release({"train": lines}, str(seed), seed=seed))[1] for seed in (0, 1))
    assert len(first) == pytest.approx(len(train) / 10, rel=0.1)
    assert len(set(first) & set(other)) < len(first) / 5
    assert pairs_of(release({"train": lines}, "none", ratios="1,0,0"))[:2] == [sorted(train), []]
    assert len(pairs_of(release({"train": lines}, "most", ratios="1,99,0"))[0]) < 2100


def test_a_valid_file_is_the_validation(release):
    valid = draw(5, 45, 60, count=50)
    data = release({"valid.txt.gz": as_lines(valid)})
    assert pairs_of(data) == [sorted(set(pairs)) for pairs in (TRAIN, valid, TEST)]
    check_graph(data, TRIPLES)
    with pytest.raises(UserError, match=r"ratios has no effect: .*valid\.txt"):
        release({"valid": ["1 2"]}, "other", ratios="9,1,0")


def test_the_test_interactions_shape_nothing_else(release):
    first, other = release(), release({"test": as_lines(draw(7, 90, 120, count=300))}, "other")
    assert pairs_of(first)[:2] == pairs_of(other)[:2]
    assert pairs_of(first)[2] != pairs_of(other)[2]
    for name in ("graph/degrees", "graph/edges-00000", "vocabularies/entity", "vocabularies/relation"):
        assert (first / f"{name}.parquet").read_bytes() == (other / f"{name}.parquet").read_bytes()
    users, items = (len(set(column)) for column in zip(*TRAIN, strict=True))

    def known(data):
        graph = Graph.load(data, Schema.load(data))
        nodes = graph.user_nodes[: users + 1].tolist(), graph.item_nodes[: items + 1].tolist()
        return list(stored(data))[:users], vocabulary(data)[:items], nodes

    assert known(first) == known(other)


def test_files_as_people_save_them_give_the_same_bytes(release, monkeypatch):
    clean = release()
    monkeypatch.setattr("rec_dist.preparation.text.BLOCK_BYTES", 300)
    train = [f"{user}\t00{item}  {item} \r" for user, item in TRAIN[::-1]]
    triples = ["\t".join(triple) + "\r" for triple in TRIPLES[::-1] + TRIPLES[:30]]
    files = {
        "train": ["\ufeff77", "", "\t\t", *train, *[" \t "] * 200],
        "kg_final": None,
        "KG_final.txt.gz": triples,
        "notes": ["a b"],
    }
    assert content(release(files, "messy")) == content(clean)


def test_huge_ids_take_no_more_room(release):
    big = str(2**64 - 1)
    data = release({"train": [f"{big} {big} 5"], "test": [f"{big} {2**53 + 1}"], "kg_final": [f"{big} {big} {2**53}"]})
    assert Graph.load(data, Schema.load(data)).nodes <= 5
    check_graph(data, [(big, big, str(2**53))])


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"train": ["0 1", "", "1 2 -3"]}, {}, "train.txt, line 3, column 3: expected a whole number of 0 or more"),
        ({"test": ["0 1", "\t", "x 2"]}, {}, "test.txt, line 3, column 1: expected a whole number"),
        ({"test": ["0 1,2"]}, {}, "test.txt, line 1, column 2: expected a whole number"),
        ({"kg_final": ["0 1 2", "0 1"]}, {}, "kg_final.txt, line 2, column 3: expected 3 columns"),
        ({"kg_final": ["0 1 2", "0 1.5 2"]}, {}, "kg_final.txt, line 2, column 2: expected a whole number"),
        ({"kg_final": ["900 1 901"]}, {}, "no item, such as '0', is an entity of .*kg_final.txt, such as '900'"),
        ({"kg_final": None}, {}, "has no kg_final.txt"),
        ({"train": ["0", "1"]}, {}, "train.txt, line 1, column 2: expected a user and then items"),
        ({"train": []}, {}, "train.txt, line 1: the file has no rows"),
        ({"test.txt.gz": ["0 1"]}, {}, "are both test.txt"),
        ({}, {"ratios": "8,1,1"}, "expected a last share of 0"),
        ({}, {"ratios": "1,0,0", "seed": 1}, "seed has no effect"),
        ({}, {"split": "time"}, "setting split is for a table"),
        ({}, {"min_count": 2}, "unknown setting"),
    ],
)
def test_faults_in_text_files_are_named(release, tmp_path, files, settings, message):
    with pytest.raises(UserError, match=message):
        release(files, **settings)
    assert not (tmp_path / "data").exists()


def test_tables_are_split_by_user_and_linked(tables):
    messages = []
    data = tables(report=messages.append)
    parts = pairs_of(data)
    assert sorted(parts[0] + parts[1] + parts[2]) == sorted(set(NAMED))
    totals, tested = Counter(user for user, _ in set(NAMED)), Counter(user for user, _ in parts[2])
    assert all(abs(tested[user] - count / 5) < 1 for user, count in totals.items())
    assert len(parts[1]) == pytest.approx(0.08 * totals.total(), rel=0.3)
    check_graph(data, FACTS, LINKS)
    entities = {end for fact in FACTS for end in fact[::2]}
    lacking = sum(dict(LINKS).get(item) not in entities for item in vocabulary(data))
    assert f"{lacking} of {len(vocabulary(data))} items are no entity" in str(messages)


def test_without_links_an_item_is_the_entity_of_its_id(tables):
    check_graph(tables(TRAIN, TRIPLES, None, mark=" "), TRIPLES)


RECBOLE = (
    "user_id:token item_id:token",
    "head_id:token relation_id:token tail_id:token",
    "item_id:token entity_id:token",
)


def test_every_spelling_of_the_tables_gives_the_same_bytes(tables, tmp_path):
    expected = content(tables())
    assert content(tables(headers=RECBOLE, mark="\t", out="recbole")) == expected
    flipped = [[row[::-1] for row in part] for part in (NAMED, FACTS, LINKS)]
    headers = ("song who", "object predicate subject", "entity song")
    assert content(tables(*flipped, headers, ";", "named", user="who", item="song")) == expected
    assert content(tables([("5", item, user) for user, item in NAMED], user=3, item=2, out="numbered")) == expected
    parts = {"user item": NAMED, "h r t": FACTS, "item entity": LINKS}
    rows, triples, links = (
        save(tmp_path / f"{header}.parquet", [dict(zip(header.split(), row, strict=True)) for row in part])
        for header, part in parts.items()
    )
    rec_dist.prepare("kgat", rows, tmp_path / "parquet", triples=triples, links=links)
    assert content(tmp_path / "parquet") == expected


def test_a_named_time_splits_by_each_pairs_first_time(tables):
    rows = [(*pair, str(time)) for pair, (time,) in zip(NAMED, draw(3, 100, count=400), strict=True)]
    headers = (RECBOLE[0] + " timestamp:float", *RECBOLE[1:])
    data = tables(rows, headers=headers, mark="\t", time="timestamp", cuts="60,80", gap=5)
    firsts = {pair: min(int(row[2]) for row in rows if row[:2] == pair) for pair in NAMED}
    periods = [(0, 55), (60, 75), (80, 100)]
    assert pairs_of(data) == [
        sorted(p for p, time in firsts.items() if start <= time < stop) for start, stop in periods
    ]
    assert Schema.load(data).split_name == "time"
    check_graph(data, FACTS, LINKS)


def test_a_ready_made_test_table_stays_as_given(tables, tmp_path):
    test = [(f"u{user}", f"i{item}") for user, item in TEST]
    data = tables(test=write(tmp_path / "test.csv", map(",".join, test)))
    parts = pairs_of(data)
    assert (sorted(parts[0] + parts[1]), parts[2]) == (sorted(set(NAMED)), sorted(set(test)))
    assert Schema.load(data).split_name == "given"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairs": None}, "no item, such as 'i0', is an entity of .*data.kg, such as 'm.0': .* --links"),
        ({"pairs": [row[::-1] for row in LINKS]}, "column 1 of .*data.link has no item of the interactions"),
        ({"pairs": [("i1", "Q1")]}, "data.link links no item to an entity of .*data.kg"),
        ({"facts": [*FACTS[:2], ("m.1", "", "m.2")]}, "data.kg, line 3, column 2: expected an id"),
        ({"facts": [*FACTS[:2], ("m.1", "m.2")]}, "data.kg, line 3, column 3: expected 3 columns"),
        ({"headers": ("", "from by to", "")}, "data.kg, line 1, column 1: 'from' looks like a title or an unknown"),
        ({"facts": [("My graph", "", ""), ("h", "r", "t"), *FACTS]}, "data.kg, line 1: .* lines above h, r, t"),
        ({"headers": ("", "head by tail", "")}, "cannot tell which column is the relation: call it relation"),
        ({"rows": [(*row, "1") for row in NAMED]}, "data.inter, line 1: .* found 3 .* --user 1 --item 2"),
        ({"split": "user"}, "does not suit kgat"),
        ({"split": "time", "headers": RECBOLE}, "cannot tell which column is the time"),
        ({"date_format": "s"}, "date_format has no effect"),
    ],
)
def test_faults_in_tables_are_named(tables, changes, message):
    with pytest.raises(UserError, match=message):
        tables(**changes)


def test_the_generated_graph_has_its_size_and_carries_the_tastes(tmp_path):
    write_synthetic_graph(tmp_path, scale=0.05)
    triples = np.loadtxt(tmp_path / "kg_final.txt", np.int64)
    lists = [line.split()[1:] for name in ("train", "test") for line in (tmp_path / f"{name}.txt").open()]
    assert (len(np.unique(triples, axis=0)), sum(map(len, lists))) == (130_000, 42_500)
    traits = np.zeros((1250, 4400), bool)
    traits[triples[:, 0], triples[:, 2]] = True
    firsts, seconds = np.array([items[-2:] for items in lists if len(items) > 1], np.int64).T
    shared = [(traits[firsts] & traits[others]).sum() for others in (seconds, np.roll(seconds, 100))]
    assert shared[0] > 2 * shared[1]


def test_real_lastfm(real, cli, tmp_path):
    status, output, _ = cli("prepare", "kgat", real / "lastfm", "--out", tmp_path, "--json")
    summary = json.loads(output)
    assert (status, summary["entities"], summary["split"], summary["findings"]) == (0, 9366, "given", [])
    files = (map(str.split, (real / f"lastfm/{name}.txt").read_text().splitlines()) for name in ("train", "test"))
    train, test = (sorted((user, item) for user, *items in lines for item in items) for lines in files)
    parts = pairs_of(tmp_path)
    assert (sorted(parts[0] + parts[1]), parts[2]) == (train, test)
