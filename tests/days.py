"""Small inputs of consecutive days, in which some ids go and others arrive."""

import numpy as np
from tables import save


def click_rows(day, count=300):
    rng = np.random.default_rng(day)
    return [
        {
            "label": int(rng.random() < 0.4),
            "when": 1000 * day + n,
            "site": f"s{rng.integers(5)}" if n % 7 else None,
            "item": f"i{10 * day + rng.integers(30)}" if n % 5 else f"rare{day}-{n}",
            "seen": "|".join(f"i{10 * day + item}" for item in rng.integers(30, size=n % 4)),
            "shop": f"p{3 * day + rng.integers(9)}" if n % 4 else f"rare{day}-{n}",
            "price": float(rng.lognormal(day)),
        }
        for n in range(count)
    ]


CLICK_ROLES = {"time": "when", "history": "seen=item", "min_count": 2}


def click_day(folder, day):
    return save(folder / f"clicks{day}.parquet", click_rows(day))


def interaction_rows(day):
    rng = np.random.default_rng(day)
    return [
        {"who": f"u{10 * day + user}", "what": f"i{5 * day + item}", "at": 1000 * day + int(rng.integers(1000))}
        for user in range(30)
        for item in rng.choice(25, 8, replace=False)
    ]


COLUMNS = {"user": "who", "item": "what", "time": "at"}


def interaction_day(folder, day):
    return save(folder / f"interactions{day}.csv", interaction_rows(day))


def catalogue_day(folder, day):
    rows = [{"what": f"i{item}", "category": f"c{item // 4}"} for item in range(5 * day, 5 * day + 25)]
    return save(folder / f"items{day}.csv", rows)


def triples_day(folder, day):
    """Every other item is an entity, and each day has a relation of its own."""
    rows = [
        {"head": f"i{item}", "relation": relation, "tail": f"{relation}{item % 3}"}
        for item in range(6 * day, 5 * day + 25, 2)
        for relation in (f"day{day}", "genre")
    ]
    return save(folder / f"triples{day}.csv", rows)
