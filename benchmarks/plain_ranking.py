"""The exact top of a catalogue: by rec-dist, and in plain torch by products, a maximum over interests and `topk`."""

import time
from functools import cache

import torch

from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.local import LocalEmbeddings
from rec_dist.tasks.catalogue import Catalogue

USERS, INTERESTS, DIM, TOP = 512, 4, 64, 50


def rate(items, device, users_at_a_time=None):
    """That of plain torch or, without `users_at_a_time`, ours. Each way must find the same scores."""
    catalogue, vectors, interests, expected = _problem(items, device)
    start = time.perf_counter()
    if users_at_a_time:
        parts = interests.split(users_at_a_time)
        scores = torch.cat([(part @ vectors.T).amax(1).topk(TOP).values for part in parts]).cpu()
    else:
        scores = catalogue.retrieve(interests, TOP)[1].cpu()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(scores, expected)
    return {"rows_per_s": USERS / seconds}


@cache
def _problem(items, device):
    ranks = Ranks(device=torch.device(device))
    table = LocalEmbeddings(Tables({}, {"item": items + 2}, DIM, 0.1), None, ranks)
    table.initialise(0)
    catalogue, vectors = Catalogue.of_table(table, items, None, ranks), table.values[1:-1, :-1].contiguous()
    interests = torch.randn(USERS, INTERESTS, DIM, generator=torch.Generator().manual_seed(0)).to(device)
    return catalogue, vectors, interests, catalogue.retrieve(interests, TOP)[1].cpu()
