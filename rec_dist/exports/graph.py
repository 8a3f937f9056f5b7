"""An export's ONNX graph at work."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from rec_dist.core.machine import usable_cores
from rec_dist.data.scorers import Floats
from rec_dist.data.shards import Columns, in_slices
from rec_dist.exports.feeding import Feeds
from rec_dist.preparation.threads import map_in_threads

_SLICE_ROWS = 256  # few enough for a layer's output to stay in the cache
_FATAL_ONLY = 4  # errors come as exceptions


class Graph:
    """Each core takes slices of rows of its own. ONNX Runtime's threads would share only the matrix products."""

    def __init__(self, file: Path, feed: Callable[[Columns], Feeds]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it has met
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._feed = feed

    def __call__(self, columns: Columns) -> Floats:
        if len(next(iter(columns.values()))) <= _SLICE_ROWS:
            return self._run(columns)
        return np.concatenate(list(map_in_threads(self._run, in_slices(columns, _SLICE_ROWS), usable_cores())))

    def _run(self, columns: Columns) -> Floats:
        return self._session.run(None, self._feed(columns))[0]
