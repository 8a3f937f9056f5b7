"""Where the steps' time goes, from the marks that they leave."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from rec_dist.core.stages import STAGES, Stage, begin, listening


def seconds_by_stage(take_steps: Callable[[], object], device: torch.device) -> dict[Stage, float]:
    """A GPU is timed by events, so its host runs ahead as ever. A stage then includes the GPU's wait for the host."""
    on_gpu = device.type == "cuda"
    marks: list[tuple[Stage, Any]] = []

    def now() -> Any:
        if on_gpu:
            return torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))
        return time.perf_counter()

    with listening(lambda stage: marks.append((stage, now()))):
        begin("reading")
        take_steps()
        begin("reading")
    if on_gpu:
        torch.cuda.synchronize(device)
    seconds = dict.fromkeys(STAGES, 0.0)
    for (stage, start), (_, end) in pairwise(marks):
        seconds[stage] += start.elapsed_time(end) / 1e3 if on_gpu else end - start
    return seconds


def trace_of(take_steps: Callable[[], object]) -> bytes:
    """torch's profile in Chrome's trace format, with a span for each stage."""
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile, ExitStack() as span:

        def next_span(stage: Stage) -> None:
            span.close()
            span.enter_context(torch.profiler.record_function(stage))

        with listening(next_span):
            take_steps()
    with TemporaryDirectory() as scratch:
        profile.export_chrome_trace(str(path := Path(scratch, "trace.json")))
        return path.read_bytes()
