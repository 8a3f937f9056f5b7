"""A retrieval model's vectors by raw id, as its export gives them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.progress import Progress, Report
from rec_dist.core.schema import Field
from rec_dist.data.entries import as_lists, runs
from rec_dist.data.histories import Histories
from rec_dist.data.scorers import Floats, Scorer
from rec_dist.data.vocabularies import load_vocabulary

VectorsOf = Callable[[NDArray[np.int32]], Floats]

_GROUP_ROWS = 16_384


def user_vectors(scorer: Scorer) -> VectorsOf:
    """Without a graph, these are a user's interests [users, interests, width] after all that the data holds of them."""
    if scorer.schema.graph:
        return lambda ids: scorer.vectors("user", ids)
    histories = Histories.load(scorer.folder, scorer.schema)

    def interests(ids: NDArray[np.int32]) -> Floats:
        lengths = histories.lengths[ids - 1]
        return scorer.interests(as_lists(lengths, histories.items[runs(histories.starts[ids - 1], lengths)]))

    return interests


def known_ids(field: Field) -> NDArray[np.int32]:
    return np.arange(1, field.size - 1, dtype=np.int32)


def write_vectors(file: Path, folder: Path, field: Field, vectors_of: VectorsOf, report: Report) -> None:
    """In the order of the vocabulary in `folder`."""
    names, ids = load_vocabulary(folder, field), known_ids(field)

    def rows(part: slice) -> pa.Table:
        vectors = vectors_of(ids[part])
        column = pa.array(vectors.ravel())
        for size in reversed(vectors.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return pa.table({"id": names[part], "vector" if vectors.ndim == 2 else "interests": column})

    file.parent.mkdir(exist_ok=True)
    with pq.ParquetWriter(file, rows(slice(1)).schema, use_dictionary=False, compression="none") as writer:
        for start in range(0, len(ids), _GROUP_ROWS):
            writer.write_table(rows(slice(start, start + _GROUP_ROWS)))
            report(Progress(f"writing the vectors of {file.stem}", min(start + _GROUP_ROWS, len(ids)), len(ids)))
