"""A made-up graph in KGAT's text files. Users mostly pick items of one taste, and such items share entities."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rec_dist.data.entries import as_lists
from rec_dist.data.histories import Ints
from rec_dist.data.workloads import log_uniform_ids

# Amazon-book's counts.
_USERS, _ITEMS, _ENTITIES, _RELATIONS, _TRIPLES, _INTERACTIONS = 71_000, 25_000, 88_000, 39, 2_600_000, 850_000
_TASTES = 100
_FAITHFUL_TRIPLES, _FAITHFUL_INTERACTIONS = 0.8, 0.8  # the shares that follow a taste
_DENSEST_TRIPLES, _DENSEST_INTERACTIONS = 0.1, 0.25  # of all pairs; a tiny graph would otherwise join all to all
_TEST_SHARE = 0.2


def write_synthetic_graph(folder: Path, scale: float = 1.0, seed: int = 0) -> None:
    """Write train.txt, test.txt and kg_final.txt, of Amazon-book's size times `scale`."""
    rng, tastes = np.random.default_rng(seed), max(2, round(_TASTES * scale**0.5))
    users, items, attributes = (max(tastes, round(count * scale)) for count in (_USERS, _ITEMS, _ENTITIES - _ITEMS))

    def partners(owners: Ints, size: int, faithful: float) -> Ints:
        """Long-tailed ids below `size`. An id's taste is its remainder."""
        alike = log_uniform_ids(rng, size // tastes, len(owners)) * tastes + owners % tastes
        return np.where(rng.random(len(owners)) < faithful, alike, log_uniform_ids(rng, size, len(owners)))

    def facts(count: int) -> Ints:
        heads = rng.integers(items, size=count)
        return heads * attributes + partners(heads, attributes, _FAITHFUL_TRIPLES)

    def picks(count: int) -> Ints:
        pickers = (users * rng.random(count) ** 1.5).astype(np.int64)  # a few are far more active
        return pickers * items + partners(pickers, items, _FAITHFUL_INTERACTIONS)

    folder.mkdir(parents=True, exist_ok=True)
    count = int(min(_TRIPLES * scale, _DENSEST_TRIPLES * items * attributes))
    heads, tails = np.divmod(_distinct(facts, count), attributes)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    triples = pa.table([heads, tails // tastes % _RELATIONS, tails + items], names=[""] * 3)
    pyarrow.csv.write_csv(triples, folder / "kg_final.txt", options)
    count = int(min(_INTERACTIONS * scale, _DENSEST_INTERACTIONS * users * items))
    pickers, picked = np.divmod(_distinct(picks, count), items)
    for_test = (rng.random(count) < _TEST_SHARE) & (np.diff(pickers, prepend=-1) == 0)
    for name, rows in (("train.txt", ~for_test), ("test.txt", for_test)):
        present, lengths = np.unique(pickers[rows], return_counts=True)
        lists = pc.binary_join(as_lists(lengths, pa.array(picked[rows]).cast(pa.string())), " ")
        lines = (f"{user} {listed}\n" for user, listed in zip(present, lists.to_pylist(), strict=True))
        (folder / name).write_text("".join(lines), encoding="utf-8")


def _distinct(draw: Callable[[int], Ints], count: int) -> Ints:
    """Exactly `count` different draws, sorted."""
    found = np.zeros(0, np.int64)
    while len(found) < count:
        drawn = np.sort(draw(count - len(found)))
        found = np.sort(np.append(found, drawn), kind="stable")  # which merges the two sorted runs
        found = found[np.diff(found, prepend=-1) > 0]
    return found
