"""Exact retrieval from the whole catalogue, of which each rank holds and scores its own share."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from rec_dist.core.batch import Ids
from rec_dist.core.ranks import Ranks
from rec_dist.data.diversity import diverse
from rec_dist.data.entries import runs
from rec_dist.data.histories import Histories
from rec_dist.data.scorers import Found
from rec_dist.embeddings.base import Embeddings
from rec_dist.layers.matmul import matmul

_LOOKUP_ITEMS = 1 << 16
_BLOCK = 16  # items
_TILE_ITEMS = {"cpu": 2048, "cuda": 1 << 16}
_TILE_USERS, _TILE_CANDIDATES = 128, 8192
_KEPT_SCORES = 1 << 23


def own_items(items: int, ranks: Ranks) -> NDArray[np.int32]:
    """This rank's share of the ids from 1 to `items`.

    Past the end, the last item stands in for the rest, which then cannot raise the maximum of its block.
    """
    share = -(-items // (ranks.size * _BLOCK)) * _BLOCK
    return np.minimum(np.arange(share, dtype=np.int32) + share * ranks.rank + 1, items)


def by_popularity(histories: Histories, items: int) -> NDArray[np.int64]:
    """The item ids, most frequent in training first."""
    trained_on = histories.items[runs(histories.starts[:-1], histories.valid_from)]
    return 1 + np.argsort(-np.bincount(trained_on, minlength=items + 1)[1:], kind="stable")


class Catalogue:
    def __init__(self, vectors: Tensor, items: int, categories: Tensor | None, ranks: Ranks) -> None:
        """The `vectors` are those of `own_items`. All ranks make the same calls."""
        self._vectors, self.items, self._categories, self._ranks = vectors, items, categories, ranks
        self._first = 1 + len(vectors) * ranks.rank

    @classmethod
    def of_table(cls, embeddings: Embeddings, items: int, categories: Tensor | None, ranks: Ranks) -> Self:
        parts = torch.from_numpy(own_items(items, ranks)).to(ranks.device).split(_LOOKUP_ITEMS)
        lookups = (embeddings.request(Ids(part.new_empty(0, 1), part, (len(part),))) for part in parts)
        return cls(torch.cat([lookup.rows().listed_vectors for lookup in lookups]), items, categories, ranks)

    def retrieve(
        self, interests: Tensor, count: int, diversity: float = 0.0, seen: Any = None
    ) -> tuple[Tensor, Tensor]:
        """For this rank's users [users, interests, dim], the ids and scores of the best items, in order.

        An item's score is its best interest's. With `diversity`, they are picked among each interest's own best.
        `seen` is an Arrow list for each user, of items to leave out. If too few remain, the list ends in scores of
        minus infinity. With one interest, ties go to the lower id, on any number of ranks.
        """
        ranks, count = self._ranks, min(count, self.items)
        first_user = int(sum(ranks.gather(len(interests))[: ranks.rank]))
        [everyones] = ranks.concatenate(interests)
        seers, seen_items = self._own_seen(seen, first_user)
        most_seen = int(max(ranks.gather(0 if seen is None else max(seen.value_lengths().to_numpy()))))
        room = (
            _KEPT_SCORES // len(self._vectors) if interests.shape[1] == 1 else _TILE_CANDIDATES // (count + most_seen)
        )
        size = max(1, min(_TILE_USERS, room))
        bounds = torch.searchsorted(seers, torch.arange(0, len(everyones) + size, size, device=ranks.device)).tolist()
        found = [
            self._own_best(tile, count, diversity > 0, (seers[first:stop] % size, seen_items[first:stop]))
            for tile, (first, stop) in zip(everyones.split(size), pairwise(bounds), strict=True)
        ]
        ids, keys, scores = (
            torch.cat(part.chunk(ranks.size), dim=2)[first_user : first_user + len(interests)]
            for part in ranks.concatenate(*map(torch.cat, zip(*found, strict=True)))
        )
        best = _highest(keys, ids, count)
        ids = ids.gather(2, best).flatten(1).clamp(max=self.items)
        scores = scores.masked_fill(keys == -math.inf, -math.inf).gather(2, best).flatten(1)
        if not diversity or self._categories is None:
            return ids, scores
        candidates = Found(ids.cpu().numpy(), scores.cpu().numpy())
        picked = diverse(candidates, self._categories[ids].cpu().numpy(), count, diversity)
        return ranks.tensor(picked.ids), ranks.tensor(picked.scores)

    def _own_seen(self, seen: Any, first_user: int) -> tuple[Tensor, Tensor]:
        """Of all ranks' users, in order, who has seen which of this rank's items, counted from its first."""
        pairs = np.zeros((2, 0), np.int64)
        if seen is not None:
            pairs = np.stack([first_user + np.arange(len(seen)).repeat(seen.value_lengths()), seen.flatten()])
        users, items = self._ranks.concatenate(*torch.from_numpy(pairs).to(self._ranks.device))
        own = (items >= self._first) & (items < self._first + len(self._vectors))
        return users[own], items[own] - self._first

    def _own_best(
        self, interests: Tensor, count: int, separately: bool, seen: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Ids, the keys that rank them, and scores, each [users, 1 or interests, count].

        The best items lie in the blocks with the highest maxima, so only those blocks are sorted.
        """
        if interests.shape[1] == 1:
            places, keys = self._best_blocks_of_one(interests[:, 0], count, seen)
            scores = keys
        else:
            places, keys, scores = self._best_blocks(interests, count, separately, seen)
        ids = self._first + places
        keys, best = keys.masked_fill(ids > self.items, -math.inf).topk(min(count, keys.shape[2]), sorted=False)
        short = (0, count - best.shape[2])
        return pad(ids.gather(2, best), short), pad(keys, short, value=-math.inf), pad(scores.gather(2, best), short)

    def _best_blocks_of_one(self, users: Tensor, count: int, seen: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """All scores are kept. A block's items lie far apart, which makes the maxima quick to find."""
        scores = matmul(users, self._vectors.T)
        scores[seen] = scores[:, max(0, self.items + 1 - self._first) :] = -math.inf
        maxima = scores.view(len(users), _BLOCK, -1).amax(1)
        blocks = maxima.topk(min(count + 1, maxima.shape[1]), sorted=False).indices
        places = (blocks[:, None] + maxima.shape[1] * torch.arange(_BLOCK, device=blocks.device)[:, None]).flatten(1)
        if places.shape[1] > count:
            # Only where the runner-up ties with the last may an item of another block deserve its place.
            keys, best = scores.gather(1, places).topk(count + 1)
            places, tied = places.gather(1, best[:, :count]), keys[:, -2] == keys[:, -1]
            places[tied] = _highest(scores[tied], torch.arange(scores.shape[1], device=scores.device), count)
        return places[:, None], scores.gather(1, places)[:, None]

    def _best_blocks(
        self, interests: Tensor, count: int, separately: bool, seen: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Only maxima are kept, and the best blocks are scored again. Each seen item may cost one more."""
        (users, heads, dim), (seers, seen_items) = interests.shape, seen
        flat, tiles = interests.transpose(0, 1).flatten(0, 1).T, self._vectors.split(_TILE_ITEMS[interests.device.type])
        merged = 1 if separately else heads
        maxima = torch.cat(
            [matmul(tile, flat).view(-1, _BLOCK * merged, flat.shape[1] // merged).amax(1) for tile in tiles]
        )
        maxima = maxima.T.contiguous().view(-1, users, len(maxima)).transpose(0, 1)
        maxima[..., max(0, (self.items - self._first) // _BLOCK + 1) :] = -math.inf
        blocks = maxima.topk(min(count + int(seers.bincount(minlength=1).max()), maxima.shape[2]), sorted=False).indices
        places = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=blocks.device)).flatten(2)
        vectors = self._vectors.view(-1, _BLOCK * dim).index_select(0, blocks.flatten()).view(users, -1, dim)
        by_head = (interests @ vectors.mT).view(users, heads, *places.shape[1:])
        scores = by_head.amax(1)
        keys = by_head.diagonal(0, 1, 2).mT if separately else scores
        if len(seers):
            owners = torch.arange(users, device=places.device)[:, None, None]
            keys = keys.masked_fill(torch.isin(places * users + owners, seen_items * users + seers), -math.inf)
        return places, keys, scores


def _highest(keys: Tensor, ids: Tensor, count: int) -> Tensor:
    """The places of the highest float32 `keys` in order, with ties by id. `topk` alone leaves those to chance."""
    in_order = keys.abs().view(torch.int32).long() * keys.sign().long()  # a positive float's bits grow with it
    return (in_order * 2**32 - ids).topk(count).indices
