"""A retrieval model's vectors by raw id, as its export gives them, and their index."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.progress import Progress, Report
from rec_dist.data.scorers import Floats, Scorer
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.exporting.index import USERS, IndexResult, write_index
from rec_dist.exports.manifest import VECTOR_FILES, Precision
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.serving.recommending import Recommender
from rec_dist.serving.vectors import Vectors

_GROUP_ROWS = 16_384


def write_retrieval_files(folder: Path, scorer: Scorer, precision: Precision, report: Report) -> IndexResult:
    field = scorer.schema.fields[0]
    items, of_items = load_vocabulary(folder, field), partial(scorer.vectors, field.table)
    recommender = Recommender(scorer, Vocabulary(items))
    users, of_users = recommender.users.values, recommender.user_vectors
    _write_vectors(folder / VECTOR_FILES.format("items"), items, of_items, report)
    _write_vectors(folder / VECTOR_FILES.format("users"), users, of_users, report)
    report(Progress("indexing", 0, 1))
    sample = np.random.default_rng(0).permutation(_ids(users))[:USERS]
    index = write_index(folder, of_items(_ids(items)), of_users(sample), precision)
    report(Progress("indexing", 1, 1))
    return index


def _write_vectors(
    file: Path, names: pa.Array, vectors_of: Callable[[NDArray[np.int32]], Floats], report: Report
) -> None:
    ids = _ids(names)

    def rows(start: int, count: int) -> pa.Table:
        return Vectors(names[start : start + count], vectors_of(ids[start : start + count])).to_arrow()

    file.parent.mkdir(exist_ok=True)
    with pq.ParquetWriter(file, rows(0, 1).schema, use_dictionary=False, compression="none") as writer:
        for start in range(0, len(ids), _GROUP_ROWS):
            writer.write_table(rows(start, _GROUP_ROWS))
            report(Progress(f"writing the vectors of {file.stem}", min(start + _GROUP_ROWS, len(ids)), len(ids)))


def _ids(vocabulary: pa.Array) -> NDArray[np.int32]:
    return np.arange(1, len(vocabulary) + 1, dtype=np.int32)
