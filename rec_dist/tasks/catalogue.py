"""Exact retrieval from the whole catalogue, of which each rank holds and scores its own share."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from rec_dist.core.batch import Ids
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Embeddings
from rec_dist.layers.matmul import matmul

_LOOKUP_ITEMS = 1 << 16
_BLOCK = 16  # items
_TILE_ITEMS = {"cpu": 1024, "cuda": 1 << 16}
_TILE_USERS, _TILE_CANDIDATES = 128, 8192


class Catalogue:
    def __init__(self, embeddings: Embeddings, items: int, categories: Tensor | None, ranks: Ranks) -> None:
        """Items count from 1 to `items`. All ranks make the same calls."""
        self._items, self._categories, self._ranks = items, categories, ranks
        share = -(-items // (ranks.size * _BLOCK)) * _BLOCK
        self._first = 1 + share * ranks.rank
        # Past the end, the last item stands in for the rest, which then cannot raise the maximum of its block.
        ids = torch.arange(self._first, self._first + share, dtype=torch.int32, device=ranks.device).clamp(max=items)
        lookups = (
            embeddings.request(Ids(ids.new_empty(0, 1), part, (len(part),))) for part in ids.split(_LOOKUP_ITEMS)
        )
        self._vectors = torch.cat([lookup.rows().listed_vectors for lookup in lookups])

    def retrieve(
        self, interests: Tensor, count: int, diversity: float = 0.0, seen: Sequence[NDArray[np.int32]] = ()
    ) -> tuple[Tensor, Tensor]:
        """For this rank's users [users, interests, dim], the ids and scores of the best items, in order.

        An item's score is its best interest's. With `diversity`, they are picked among each interest's own best.
        A user's `seen` items are left out. If too few remain, the list ends in scores of minus infinity.
        """
        ranks, count = self._ranks, min(count, self._items)
        wanted = min(self._items, count + int(max(ranks.gather(max(map(len, seen), default=0)))))
        first_user = int(sum(ranks.gather(len(interests))[: ranks.rank]))
        [everyones] = ranks.concatenate(interests)
        tiles = everyones.split(max(1, min(_TILE_USERS, _TILE_CANDIDATES // wanted)))
        found = zip(*(self._own_best(tile, wanted, separately=diversity > 0) for tile in tiles), strict=True)
        ids, keys, scores = (
            torch.cat(part.chunk(ranks.size), dim=2)[first_user : first_user + len(interests)]
            for part in ranks.concatenate(*map(torch.cat, found))
        )
        for user, items in enumerate(seen):
            keys[user].masked_fill_(torch.isin(ids[user], torch.tensor(items, device=ids.device)), -math.inf)
        keys, best = keys.topk(count)
        ids = ids.gather(2, best).flatten(1).clamp(max=self._items)
        scores = scores.gather(2, best).masked_fill(keys == -math.inf, -math.inf).flatten(1)
        if not diversity or self._categories is None:
            return ids, scores
        return _diverse(ids, scores, self._categories[ids], count, diversity)

    def _own_best(self, interests: Tensor, count: int, separately: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Ids, the keys that rank them, and scores, each [users, 1 or interests, count].

        The best items lie in the blocks with the highest maxima. So only maxima are kept and sorted, and those blocks
        are scored again.
        """
        users, heads, dim = interests.shape
        flat, tiles = interests.transpose(0, 1).flatten(0, 1).T, self._vectors.split(_TILE_ITEMS[interests.device.type])
        merged = 1 if separately else heads
        maxima = torch.cat(
            [matmul(tile, flat).view(-1, _BLOCK * merged, flat.shape[1] // merged).amax(1) for tile in tiles]
        )
        maxima = maxima.T.contiguous().view(-1, users, len(maxima)).transpose(0, 1)
        maxima[..., max(0, (self._items - self._first) // _BLOCK + 1) :] = -math.inf
        blocks = maxima.topk(min(count, maxima.shape[2]), sorted=False).indices
        ids = self._first + (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=blocks.device)).flatten(2)
        vectors = self._vectors.view(-1, _BLOCK * dim).index_select(0, blocks.flatten()).view(users, -1, dim)
        by_head = (interests @ vectors.mT).view(users, heads, *ids.shape[1:])
        scores = by_head.amax(1)
        keys = by_head.diagonal(0, 1, 2).mT if separately else scores
        keys, best = keys.masked_fill(ids > self._items, -math.inf).topk(min(count, keys.shape[2]))
        short = (0, count - best.shape[2])
        return pad(ids.gather(2, best), short), pad(keys, short, value=-math.inf), pad(scores.gather(2, best), short)


def _diverse(ids: Tensor, scores: Tensor, categories: Tensor, count: int, strength: float) -> tuple[Tensor, Tensor]:
    """Pick in turn the item whose score is highest, less `strength` for each earlier pick of its category."""
    worth, picks = scores.clone(), []
    for _ in range(count):
        best, pick = worth.max(1, keepdim=True)
        picks.append((ids.gather(1, pick), scores.gather(1, pick).masked_fill(best == -math.inf, -math.inf)))
        worth -= strength * (categories == categories.gather(1, pick))
        worth.masked_fill_(ids == picks[-1][0], -math.inf)
    return torch.cat([item for item, _ in picks], dim=1), torch.cat([score for _, score in picks], dim=1)
