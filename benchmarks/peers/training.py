"""The speed of a peer's training steps.

It gets every advantage that leaves its model code alone: fused Adam, no penalty, no metrics, and batches that lie ready
on the device.
"""

import json
import resource
import time
from functools import lru_cache
from itertools import cycle, islice
from statistics import median

import torch

from peers import clicks, sequences

_MOST_ROUNDS, _FEWEST_ROUNDS = 5, 2


def rate(peer, model, data, seconds, settings):
    precision, on_gpu = settings.pop("precision"), settings["device"] == "cuda"
    trainer = _trainers(model, data, json.dumps(settings))
    if peer not in trainer:
        trainer[peer] = _Trainer(peer, model, data, settings)
    try:
        rows_per_s = settings["batch_size"] / trainer[peer].median_step_seconds(precision, seconds)
    except RuntimeError:
        if precision == "fp32":
            raise
        rows_per_s = 0  # some models mix types under autocast, and stop
    return {
        "rows_per_s": rows_per_s,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "peak_gpu_memory_mb": torch.cuda.max_memory_allocated() / 1e6 if on_gpu else None,
    }


@lru_cache(1)
def _trainers(*job):
    """By peer. They are kept, warm, for as long as the job is the same."""
    return {}


class _Trainer:
    def __init__(self, peer, model, data, settings):
        family = sequences if model.startswith(("di", "comirec")) else clicks
        network, self._loss_of, batches = family.build(peer, model, data, settings)
        self._device, self._batches, self._step_seconds = settings["device"], cycle(batches), {}
        self._optimizer = torch.optim.Adam(network.to(self._device).parameters(), fused=True)

    def median_step_seconds(self, precision, seconds):
        if precision not in self._step_seconds:
            self._seconds_per_step(precision, 1)
            self._step_seconds[precision] = self._seconds_per_step(precision, 1)
        steps = seconds / self._step_seconds[precision]
        rounds = min(_MOST_ROUNDS, max(_FEWEST_ROUNDS, round(steps)))
        found = median(self._seconds_per_step(precision, max(1, round(steps / rounds))) for _ in range(rounds))
        self._step_seconds[precision] = found
        return found

    def _seconds_per_step(self, precision, count):
        start = time.perf_counter()
        for batch in islice(self._batches, count):
            self._optimizer.zero_grad()
            with torch.autocast(self._device, torch.bfloat16, enabled=precision == "bf16"):
                loss = self._loss_of(*batch)
            loss.backward()
            self._optimizer.step()
        loss.item()  # waits for a GPU
        return (time.perf_counter() - start) / count
