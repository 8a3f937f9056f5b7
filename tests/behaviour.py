"""Small logs of behaviour, the protocols as plain loops, and prepared histories read back as raw values."""

from collections import Counter, defaultdict

import numpy as np

from rec_dist.core.schema import Schema
from rec_dist.data.histories import Histories, load_categories
from rec_dist.data.vocabularies import load_vocabulary


def interactions(count=1500, seed=0):
    """(user, item, time), with rare users and items, repeats, and many equal times."""
    rng = np.random.default_rng(seed)
    return [
        (
            f"A{int(200 ** rng.random()):012}",
            f"B{int(400 ** rng.random()):09}",
            86_400 * int(rng.integers(15000, 15040)),
        )
        for _ in range(count)
    ]


def as_rows(log):
    return [{"user_id": user, "item_id": item, "time": time} for user, item, time in log]


def naive_histories(log, least=1, counted=None):
    """Each kept user's (item, time) pairs, oldest first. Only the `counted` interactions decide who is kept."""
    counted = log if counted is None else counted
    items = Counter(item for _, item, _ in counted)
    users = Counter(user for user, item, _ in counted if items[item] >= least)
    histories = defaultdict(list)
    for user, item, time in log:
        if items[item] >= least and users[user] >= least:
            histories[user].append((item, time))
    return {user: sorted(pairs, key=lambda pair: pair[1]) for user, pairs in histories.items()}


def naive_items(log, least=1):
    return {user: [item for item, _ in pairs] for user, pairs in naive_histories(log, least).items()}


def stored(data):
    """Each user's training, validation and test items."""
    schema = Schema.load(data)
    histories, items = Histories.load(data, schema), [None, *vocabulary(data)]
    parts = {}
    for n, user in enumerate(load_vocabulary(data, schema.sequences.user).to_pylist()):
        own = [items[item] for item in histories.items[histories.starts[n] : histories.starts[n + 1]]]
        valid, test = histories.valid_from[n], histories.test_from[n]
        parts[user] = own[:valid], own[valid:test], own[test:]
    return parts


def stored_items(data):
    return {user: train + valid + test for user, (train, valid, test) in stored(data).items()}


def vocabulary(data):
    return load_vocabulary(data, Schema.load(data).fields[0]).to_pylist()


def stored_categories(data):
    schema = Schema.load(data)
    names = [None, *load_vocabulary(data, schema.sequences.category).to_pylist()]
    padding, *ids, unseen = load_categories(data, schema)
    assert padding == unseen == 0
    return {item: names[n] for item, n in zip(vocabulary(data), ids, strict=True)}


def content(data):
    return {path.relative_to(data): path.read_bytes() for path in data.rglob("*.parquet")}
