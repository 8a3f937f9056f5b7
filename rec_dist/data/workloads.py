"""Named table shapes, and prepared data generated to them for benchmarks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rec_dist.core.schema import LABEL, SPLITS, Field, Schema, Sequences, Split
from rec_dist.core.settings import refuse_unknown
from rec_dist.data.entries import as_lists
from rec_dist.data.histories import Histories, save_categories
from rec_dist.data.shards import GROUP_ROWS, Columns, write_shard

# About the distinct values of C1..C26 in the Kaggle training file: 34 M in all, or 1.04 M when capped.
KAGGLE_SIZES = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)  # fmt: skip
FILTERED_SIZES = tuple(min(size, 128_000) for size in KAGGLE_SIZES)
# And in the 1TB set, when capped at 40 M: 204 M in all.
_TERABYTE_SIZES = (
    40_000_000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40_000_000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 40_000_000, 40_000_000, 40_000_000, 590152, 12973, 108, 36,
)  # fmt: skip
TERABYTE, TERABYTE_DIM, TERABYTE_WORKER_BATCH = "criteo-1tb", 128, 8192
_BUCKET_SIZES = (100,) * 13

WORKLOADS = {
    "criteo": _BUCKET_SIZES + FILTERED_SIZES,
    "criteo-large": _BUCKET_SIZES + KAGGLE_SIZES,
    TERABYTE: _BUCKET_SIZES + _TERABYTE_SIZES,
}
AMAZON_ITEMS, AMAZON_CATEGORIES = 63_002, 802
_SHARDS = 4
_NO_ROWS = Split(clicks=0, group_rows=GROUP_ROWS, shards=())


def log_uniform_ids(rng: np.random.Generator, size: int, count: int) -> NDArray[np.int32]:
    """Ids below `size`, with the long tail of real logs."""
    return ((size + 1.0) ** rng.random(count) - 1).astype(np.int32)


def write_workload(name: str, folder: Path, as_sequences: bool = False) -> None:
    """Write training rows with random labels, as prepared data. Retrieval models take `amazon` as users' sequences."""
    refuse_unknown([name], [*WORKLOADS, "amazon"], "workload")
    if name != "amazon":
        write_random_clicks(folder, WORKLOADS[name])
        return
    rng = np.random.default_rng(0)
    item, category = _field("item", AMAZON_ITEMS), _field("category", AMAZON_CATEGORIES)
    history, category_history = (
        _field(name, field.size).model_copy(update={"multi": True, "history": True, "shares": field.name})
        for name, field in (("history", item), ("category_history", category))
    )
    categories = log_uniform_ids(rng, category.size, item.size)

    def items(count: int) -> NDArray[np.int32]:
        return 1 + log_uniform_ids(rng, item.size - 2, count)

    def rows() -> Columns:
        lengths = history_lengths(rng, GROUP_ROWS)
        candidates, entries = items(GROUP_ROWS), items(lengths.sum())
        lists = as_lists(lengths, entries), as_lists(lengths, categories[entries])
        return {
            "item": candidates,
            "category": categories[candidates],
            "history": lists[0],
            "category_history": lists[1],
        }

    if not as_sequences:
        _write_rows(folder, [item, category, history, category_history], rows, 2)
        return
    lengths = (4 + history_lengths(rng, 25_000)).astype(np.int32)
    histories = Histories(items(lengths.sum()), np.cumsum([0, *lengths]), lengths, lengths)
    shards, listing = histories.save(folder), save_categories(folder, categories)
    sequences = Sequences(
        protocol="comirec",
        split="user",
        seed=0,
        user=_field("user", 25_002),
        category=None,
        shards=shards,
        items=listing,
    )
    Schema(fields=(item, history), splits=histories.splits("comirec", by_user=True), sequences=sequences).save(folder)


def write_random_clicks(folder: Path, sizes: Sequence[int]) -> None:
    """A million rows with one id from each of these tables."""
    rng, fields = np.random.default_rng(0), [_field(f"F{n}", size) for n, size in enumerate(sizes)]
    _write_rows(folder, fields, lambda: {f.name: log_uniform_ids(rng, f.size, GROUP_ROWS) for f in fields}, 8)


def write_planted_clicks(folder: Path, rows: int) -> None:
    """Training and validation rows with every kind of table, small, and with clicks that a model can learn."""
    rng = np.random.default_rng(0)
    fields = [_field(name, size) for name, size in {"few": 3, "some": 40, "many": 5000, "item": 300}.items()]
    fields.append(_field("history", 300).model_copy(update={"multi": True, "history": True, "shares": "item"}))
    fields += [
        _field(name, size).model_copy(update={"multi": True}) for name, size in {"tags": 9, "words": 700}.items()
    ]
    effects, splits = rng.normal(0, 2, 40), dict.fromkeys(SPLITS, _NO_ROWS)
    for split in ("train", "valid"):
        columns: Columns = {}
        for field in fields:
            lengths = rng.integers(0, 5, rows) if field.multi else np.ones(rows, int)
            ids = 1 + log_uniform_ids(rng, field.size - 1, lengths.sum())
            columns[field.name] = as_lists(lengths, ids) if field.multi else ids
        columns[LABEL] = (rng.logistic(size=rows) < effects[columns["some"]]).astype(np.int32)
        shard = write_shard(folder, f"{split}/0.parquet", fields, [columns])
        splits[split] = Split(clicks=int(columns[LABEL].sum()), group_rows=rows, shards=(shard,))
    Schema(fields=tuple(fields), splits=splits).save(folder)


def history_lengths(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    return np.clip(np.rint(rng.lognormal(1.6, 1.1, count)), 1, 100).astype(np.int64)


def _field(name: str, size: int) -> Field:
    return Field(name=name, kind="category", size=size, hashed=True)


def _write_rows(folder: Path, fields: list[Field], group: Callable[[], Columns], groups_per_shard: int) -> None:
    labels = (np.random.default_rng(0).permutation(GROUP_ROWS) < GROUP_ROWS // 4).astype(np.int32)
    shards = tuple(
        write_shard(folder, f"train/{n}.parquet", fields, ({LABEL: labels} | group() for _ in range(groups_per_shard)))
        for n in range(_SHARDS)
    )
    splits = dict.fromkeys(SPLITS, _NO_ROWS)
    splits["train"] = Split(clicks=sum(shard.rows for shard in shards) // 4, group_rows=GROUP_ROWS, shards=shards)
    Schema(fields=tuple(fields), splits=splits).save(folder)
