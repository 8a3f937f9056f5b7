"""Exact top 50 of a catalogue of Amazon Books' size, beside plain torch: products, a maximum over interests, `topk`."""

import time
from statistics import median

import torch

from rec_dist.core.machine import keep_heap
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Tables
from rec_dist.embeddings.local import LocalEmbeddings
from rec_dist.tasks.catalogue import Catalogue

ITEMS, USERS, INTERESTS, DIM, TOP = 370_000, 1024, 4, 64, 50


def ranking(options):
    keep_heap()
    table = LocalEmbeddings(Tables({}, {"item": ITEMS + 2}, DIM, 0.1), None, Ranks())
    table.initialise(0)
    catalogue, vectors = Catalogue.of_table(table, ITEMS, None, Ranks()), table.values[1:-1, :-1].contiguous()
    interests = torch.randn(USERS, INTERESTS, DIM, generator=torch.Generator().manual_seed(0))

    def plain(users):
        return torch.cat([(part @ vectors.T).amax(1).topk(TOP).values for part in interests.split(users)])

    ways = {"rec-dist": lambda: catalogue.retrieve(interests, TOP)[1]}
    ways |= {f"plain torch, {users} users at a time": lambda users=users: plain(users) for users in (4, 64)}
    seconds, scores = {name: [] for name in ways}, []
    for _ in range(options.repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            scores.append(way())
            seconds[name].append(time.perf_counter() - start)
            torch.testing.assert_close(scores[-1], scores[0])
    print("\n| ranking | users/s |\n|---|---|")
    for name in ways:
        print(f"| {name} | {USERS / median(seconds[name]):,.0f} |")
