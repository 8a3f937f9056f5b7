"""Named table shapes, and prepared data generated to them for benchmarks."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL, SPLITS, Field, Schema, Sequences, Split
from rec_dist.core.settings import Settings, refuse_unknown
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
_LONGEST_HISTORY, _LONGEST_LIST = 100, 20
_CLICK_ROWS, _HISTORY_ROWS, _USERS = 32 * GROUP_ROWS, 8 * GROUP_ROWS, 25_000
_NO_ROWS = Split(clicks=0, group_rows=GROUP_ROWS, shards=())


def log_uniform_ids(rng: np.random.Generator, size: int, count: int) -> NDArray[np.int32]:
    """Ids below `size`, with the long tail of real logs."""
    return ((size + 1.0) ** rng.random(count) - 1).astype(np.int32)


class Shape(Settings):
    """How a workload departs from the one that is named."""

    fields: Annotated[int, pydantic.Field(gt=0, le=10_000)] | None = None
    multi_valued: pydantic.NonNegativeInt = 0  # how many of the fields hold lists
    history: Annotated[int, pydantic.Field(gt=0, le=10_000)] | None = None  # the longest; all lengths scale with it
    rows: Annotated[int, pydantic.Field(ge=16, le=10**9)] | None = None  # or users, where a model takes sequences
    ids: Literal["log-uniform", "uniform"] = "log-uniform"

    def refuse(self, names: Sequence[str], workload: str) -> None:
        for name in names:
            if getattr(self, name) != Shape.model_fields[name].default:
                raise UserError(f"--shape {name} has no effect on the workload {workload}")

    def draw_ids(self, rng: np.random.Generator, size: int, count: int) -> NDArray[np.int32]:
        return (
            rng.integers(size, size=count, dtype=np.int32)
            if self.ids == "uniform"
            else log_uniform_ids(rng, size, count)
        )


AS_NAMED = Shape()


def write_workload(name: str, folder: Path, as_sequences: bool = False, shape: Shape = AS_NAMED) -> None:
    """Write training rows with random labels, as prepared data. Retrieval models take `amazon` as users' sequences."""
    refuse_unknown([name], [*WORKLOADS, "amazon"], "workload")
    folder.mkdir(exist_ok=True)
    if name == "amazon":
        shape.refuse(["fields", "multi_valued"], name)
        _write_amazon(folder, as_sequences, shape)
        return
    shape.refuse(["history"], name)
    sizes = WORKLOADS[name]
    if shape.fields:  # every fifth, round and round, so that few fields are a fair sample of large and small ones
        sizes = tuple(islice(cycle(sizes), 0, 5 * shape.fields, 5))
    write_random_clicks(folder, sizes, shape)


def write_random_clicks(folder: Path, sizes: Sequence[int], shape: Shape = AS_NAMED) -> None:
    """Rows with an id, or in the last fields a list of them, from each of these tables."""
    if shape.multi_valued > len(sizes):
        raise UserError(f"--shape multi_valued={shape.multi_valued}: there are only {len(sizes)} fields")
    rng, singles = np.random.default_rng(0), len(sizes) - shape.multi_valued
    fields = [_field(f"F{n}", size).model_copy(update={"multi": n >= singles}) for n, size in enumerate(sizes)]

    def column(field: Field, count: int) -> Any:
        if not field.multi:
            return shape.draw_ids(rng, field.size, count)
        lengths = rng.integers(_LONGEST_LIST + 1, size=count)
        return as_lists(lengths, shape.draw_ids(rng, field.size, lengths.sum()))

    _write_rows(folder, fields, lambda count: {f.name: column(f, count) for f in fields}, shape.rows or _CLICK_ROWS)


def _write_amazon(folder: Path, as_sequences: bool, shape: Shape) -> None:
    rng, longest = np.random.default_rng(0), shape.history or _LONGEST_HISTORY
    item, category = _field("item", AMAZON_ITEMS), _field("category", AMAZON_CATEGORIES)
    history, category_history = (
        _field(name, field.size).model_copy(update={"multi": True, "history": True, "shares": field.name})
        for name, field in (("history", item), ("category_history", category))
    )
    categories = shape.draw_ids(rng, category.size, item.size)

    def items(count: int) -> NDArray[np.int32]:
        return 1 + shape.draw_ids(rng, item.size - 2, count)

    def rows(count: int) -> Columns:
        lengths = history_lengths(rng, count, longest)
        candidates, entries = items(count), items(lengths.sum())
        return {
            "item": candidates,
            "category": categories[candidates],
            "history": as_lists(lengths, entries),
            "category_history": as_lists(lengths, categories[entries]),
        }

    if not as_sequences:
        _write_rows(folder, [item, category, history, category_history], rows, shape.rows or _HISTORY_ROWS)
        return
    lengths = (4 + history_lengths(rng, shape.rows or _USERS, longest)).astype(np.int32)
    histories = Histories(items(lengths.sum()), np.cumsum([0, *lengths]), lengths, lengths)
    shards, listing = histories.save(folder), save_categories(folder, categories)
    user = _field("user", len(lengths) + 2)
    sequences = Sequences(
        protocol="comirec", split="user", seed=0, user=user, category=None, shards=shards, items=listing
    )
    Schema(fields=(item, history), splits=histories.splits("comirec", by_user=True), sequences=sequences).save(folder)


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


def history_lengths(rng: np.random.Generator, count: int, longest: int = _LONGEST_HISTORY) -> NDArray[np.int64]:
    return np.clip(np.rint(rng.lognormal(1.6, 1.1, count) * longest / _LONGEST_HISTORY), 1, longest).astype(np.int64)


def _field(name: str, size: int) -> Field:
    return Field(name=name, kind="category", size=size, hashed=True)


def _write_rows(folder: Path, fields: list[Field], group: Callable[[int], Columns], rows: int) -> None:
    """At least so many `rows`, in equal shards of equal groups."""
    size = min(GROUP_ROWS, -(-rows // _SHARDS))
    groups, labels = range(-(-rows // (_SHARDS * size))), np.random.default_rng(0).permutation(size) < size // 4
    shards = tuple(
        write_shard(
            folder, f"train/{n}.parquet", fields, ({LABEL: labels.astype(np.int32)} | group(size) for _ in groups)
        )
        for n in range(_SHARDS)
    )
    splits = dict.fromkeys(SPLITS, _NO_ROWS)
    splits["train"] = Split(clicks=_SHARDS * len(groups) * (size // 4), group_rows=size, shards=shards)
    Schema(fields=tuple(fields), splits=splits).save(folder)
