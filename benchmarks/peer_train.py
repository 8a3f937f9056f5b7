"""Time one peer's training steps on ready-made batches, and print rows/s. Runs in the peers' environment.

The peer gets every advantage that leaves its model code alone: fused Adam, no penalty, no metrics, no data loader.
"""

import json
import statistics
import sys
import time
from itertools import cycle, islice

import numpy as np
import torch
from peer_models import BUILDERS
from torch import nn

BATCH = 4096


def rows_per_s(network, loss_of, batches, rows, precision, seconds):
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    stream = cycle(batches)

    def seconds_per_step(count):
        start = time.perf_counter()
        for batch in islice(stream, count):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                loss = loss_of(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return (time.perf_counter() - start) / count

    seconds_per_step(2)
    per_round = max(1, round(float(seconds) / 5 / seconds_per_step(1)))
    return statistics.median(rows / seconds_per_step(per_round) for _ in range(5))


def print_rates(network, loss_of, batches, rows, precisions, seconds):
    rates = {}
    for precision in precisions.split(","):
        try:
            rates[precision] = rows_per_s(network, loss_of, batches, rows, precision, seconds)
        except RuntimeError:
            if precision == "fp32":
                raise
            rates[precision] = 0  # some models mix types under autocast, and stop
    print(json.dumps(rates))


def logloss(scores, labels):
    return nn.functional.binary_cross_entropy(scores.float().flatten(), labels)


def main(peer, model, precisions, seconds, sizes):
    sizes = json.loads(sizes)
    network, as_input = BUILDERS[peer](model, sizes)
    rng = np.random.default_rng(0)
    batches = []
    for _ in range(32):
        ids = (np.array(sizes)[:, None] + 1.0) ** rng.random((len(sizes), BATCH)) - 1
        batches.append((as_input(torch.from_numpy(ids).long()), torch.from_numpy(rng.random(BATCH) < 0.25).float()))
    print_rates(network, lambda x, labels: logloss(network(x), labels), batches, BATCH, precisions, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
