"""The best items for histories and users, in raw ids."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.storage import Location
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.histories import Histories
from rec_dist.data.scorers import Floats, Scorer
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.keys import Codes
from rec_dist.serving.raw_ids import check_list, first_few, tokens_of

if TYPE_CHECKING:
    from rec_dist.serving.explaining import AttentionPath, Explainer

BATCH_SIZE = 512


@dataclass(frozen=True)
class Recommendation:
    user: str | None
    items: list[str]  # best first
    scores: list[float]
    unknown: list[str]  # the ids of the history that were left out, or the user, who then gets no items
    paths: list[list[AttentionPath]] = field(default_factory=list)  # if asked for: each item's, best first


class Wishes(NamedTuple):
    top: int
    exclude_seen: bool
    diversity: float | None
    explainer: Explainer | None


class _Queries(NamedTuple):
    """Only those that are `known` have vectors, and items that they have seen."""

    known: NDArray[np.bool_]
    vectors: Floats
    seen: pa.Array | None


def read_users(path: Location) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except FileNotFoundError:
        raise UserError(f"{path}: no such file of users. For one user, give --user") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None


class Recommender:
    def __init__(self, scorer: Scorer, items: Vocabulary) -> None:
        assert scorer.schema.sequences
        self._scorer, self._sequences, self._items = scorer, scorer.schema.sequences, items
        self.users = Vocabulary(load_vocabulary(scorer.folder, self._sequences.user))
        self._histories = Histories.load(scorer.folder, scorer.schema)

    def check(self, wishes: Wishes) -> None:
        if not isinstance(wishes.top, Integral) or isinstance(wishes.top, bool) or wishes.top < 1:
            raise UserError(f"--top {wishes.top!r}: expected a whole number from 1")
        if (diversity := wishes.diversity) is None:
            return
        if not isinstance(diversity, Real) or not 0 <= diversity < math.inf:
            raise UserError(f"setting diversity={diversity!r}: expected a number from 0")
        if self._scorer.schema.graph:
            raise UserError(f"setting diversity has no effect on {self._scorer.model}, whose items have no categories")
        if diversity and not self._sequences.category:
            raise UserError("setting diversity has no effect without categories: prepare with --meta or --items")

    def for_histories(self, histories: Any, wishes: Wishes, report: Report) -> list[Recommendation]:
        if self._scorer.schema.graph:
            place = self._scorer.folder
            raise UserError(
                f"{place} knows users by their place in the graph, not by a history: give --user or --users"
            )
        check_list(histories, "the histories", "lists of ids")
        tokens = [tokens_of(history, "the history") for history in histories]
        results: list[Recommendation] = []
        for part in _parts(len(tokens), report):
            ids = [self._items.known_ids(history) for history in tokens[part]]
            queries = self._of_histories(np.array([np.count_nonzero(own) for own in ids]), np.concatenate(ids), wishes)
            for history, own, found in zip(tokens[part], ids, self._best(queries, wishes), strict=True):
                results.append(Recommendation(None, *self._named(*found), history.filter(own == 0).to_pylist()))
        if results and all(len(result.unknown) == len(own) for result, own in zip(results, tokens, strict=True)):
            raise UserError(f"{self._scorer.folder} knows none of the history's items: {first_few(tokens[0])}")
        return results

    def for_users(self, users: Any, wishes: Wishes, report: Report) -> list[Recommendation]:
        tokens = tokens_of(users, "the users")
        ids, results = self.users.known_ids(tokens), []
        for part in _parts(len(ids), report):
            queries = self._of_users(ids[part], wishes)
            lists = zip(tokens[part].to_pylist(), ids[part], queries.known, self._best(queries, wishes), strict=True)
            for user, number, known, (items, scores) in lists:
                paths = wishes.explainer.paths(number, items) if wishes.explainer else []
                results.append(Recommendation(user, *self._named(items, scores), [] if known else [user], paths))
        if all(result.unknown for result in results):
            lack = "no training interaction of" if self._scorer.schema.graph else "none of"
            raise UserError(f"{self._scorer.folder} has {lack} these users: {first_few(tokens)}")
        return results

    def user_vectors(self, ids: Codes) -> Floats:
        """[users, width] from a graph, and otherwise [users, interests, width]."""
        if self._scorer.schema.graph:
            return self._scorer.vectors("user", ids)
        parts = np.array_split(ids, -(-len(ids) // BATCH_SIZE))
        return np.concatenate([self._scorer.interests(self._items_of(part, self._histories.lengths)) for part in parts])

    def _items_of(self, users: Codes, lengths: NDArray[np.integer]) -> pa.Array:
        """Each user's first items, as many as `lengths` has for that user."""
        own = lengths[users - 1]
        return as_lists(own, self._histories.items[runs(self._histories.starts[users - 1], own)])

    def _of_histories(self, lengths: NDArray[np.integer], ids: Codes, wishes: Wishes) -> _Queries:
        """The `lengths` do not count the zeros among the `ids`."""
        histories = as_lists(lengths[lengths > 0], ids[ids > 0])
        vectors = self._scorer.interests(histories) if len(histories) else np.zeros((0, 0, 0), np.float32)
        return _Queries(lengths > 0, vectors, histories if wishes.exclude_seen else None)

    def _of_users(self, ids: Codes, wishes: Wishes) -> _Queries:
        """With all that the data held of each, held-out items included."""
        histories = self._histories
        if not self._scorer.schema.graph:
            items = self._items_of(ids[ids > 0], histories.lengths).values.to_numpy()
            return self._of_histories(histories.lengths[ids - 1] * (ids > 0), items, wishes)
        # As the test split is ranked: less a user's training and validation items or, with `exclude_seen`, less all.
        known = (vectors := self.user_vectors(ids)).any(1) & (ids > 0)
        seen = self._items_of(ids[known], histories.lengths if wishes.exclude_seen else histories.test_from)
        return _Queries(known, vectors[known, None], seen)

    def _best(self, queries: _Queries, wishes: Wishes) -> list[tuple[NDArray[Any], Floats]]:
        lists: list[tuple[NDArray[Any], Floats]] = [(np.zeros(0, int), np.zeros(0, np.float32))] * len(queries.known)
        if len(queries.vectors):
            top = min(int(wishes.top), len(self._items.values))
            found = self._scorer.search(queries.vectors, top, queries.seen, wishes.diversity)
            for place, ids, scores in zip(np.flatnonzero(queries.known), *found, strict=True):
                lists[place] = ids[np.isfinite(scores)], scores[np.isfinite(scores)]
        return lists

    def _named(self, ids: NDArray[Any], scores: Floats) -> tuple[list[str], list[float]]:
        return self._items.values.take(ids - 1).to_pylist(), scores.tolist()


def _parts(count: int, report: Report) -> Iterator[slice]:
    for start in range(0, count, BATCH_SIZE):
        yield slice(start, start + BATCH_SIZE)
        report(Progress("recommending", min(start + BATCH_SIZE, count), count))
