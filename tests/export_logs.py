"""Small raw logs with every kind of field, prepared with a validation split whose raw rows are at hand."""

import numpy as np
from behaviour import as_rows, interactions
from tables import save

import rec_dist

ODD_COLUMN = "site.id: 'ü/0'"


def click_rows(count, seed):
    """Another seed has some ids of its own."""
    rng, rows = np.random.default_rng(seed), []
    for n in range(count):
        item, seen = rng.integers(30 + 3 * seed), rng.integers(30, size=rng.choice([0, 1, 3, 12]))
        rows.append(
            {
                "label": int(rng.random() < 0.2 + 0.6 * (item % 2)),
                "item": f"i{item}",
                "shelf": f"s{item % 5}",
                "seen": [f"i{earlier}" for earlier in seen],
                "shelves": [f"s{earlier % 5}" for earlier in seen],
                "tags": [f"t{tag}" for tag in rng.integers(8 + seed, size=n % 4)],
                "town": f"c{rng.integers(6)}" if n % 7 else None,
                "home": f"c{rng.integers(6)}",
                ODD_COLUMN: f"d{rng.integers(9 + seed)}",
                "price": float(rng.normal(1, 2)) if n % 5 else None,
            }
        )
    return rows


def prepare_clicks(folder, **settings):
    train, valid = (save(folder / f"{name}.parquet", click_rows(300, n)) for n, name in enumerate(["train", "valid"]))
    roles = {"history": "seen=item,shelves=shelf", "share": ["town,home"]}
    rec_dist.prepare("table", train, folder / "data", valid=valid, **roles | settings)
    return valid


def prepare_libffm(folder):
    rng = np.random.default_rng(0)
    for name in ("train", "valid"):
        features = (zip(*rng.integers(1, [[4], [25], [9]], (3, 1 + n % 6)), strict=True) for n in range(300))
        lines = (f"{n % 2} " + " ".join(f"{f}:{i}:{v / 4}" for f, i, v in row) for n, row in enumerate(features))
        (folder / f"{name}.ffm").write_text("\n".join(lines) + "\n")
    rec_dist.prepare("libffm", folder / "train.ffm", folder / "data", valid=folder / "valid.ffm", min_count=1)
    return folder / "valid.ffm"


def prepare_behaviour(folder, protocol):
    """Its items have categories."""
    log = interactions(3000)
    items = [{"item_id": item, "kind": f"k{int(item[1:]) % 4}"} for item in sorted({item for _, item, _ in log})]
    files = save(folder / "log.parquet", as_rows(log)), save(folder / "items.parquet", items)
    rec_dist.prepare(
        "interactions", files[0], folder / "data", items=files[1], category="kind", protocol=protocol, min_count=2
    )
    return folder / "data"
