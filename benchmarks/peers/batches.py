"""Ready-made batches from the prepared folder that rec-dist reads."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

_MOST_BATCHES = 16


def fields_of(data):
    return json.loads(Path(data, "schema.json").read_text())["fields"]


def batches_of(data, batch_size, device, longest=None):
    """The columns and the labels of each. Lists are padded with zeros, to the `longest` if that is given."""
    table = pq.ParquetFile(Path(data, "train/0.parquet")).read()
    for start in range(0, min(_MOST_BATCHES, len(table) // batch_size) * batch_size, batch_size):
        rows = table.slice(start, batch_size)
        columns = {name: _padded(rows[name].combine_chunks(), longest).to(device) for name in rows.column_names}
        yield columns, columns.pop("label").float()


def logloss(scores, labels):
    with torch.autocast(scores.device.type, enabled=False):
        return torch.nn.functional.binary_cross_entropy(scores.float().flatten(), labels)


def _padded(column, longest):
    if not pa.types.is_list(column.type):
        return torch.tensor(np.asarray(column)).long()
    lengths = np.asarray(column.value_lengths())
    ids = np.zeros((len(column), longest or lengths.max()), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = column.flatten()
    return torch.from_numpy(ids)
