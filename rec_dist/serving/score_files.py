"""Scores as CSV or Parquet, beside any columns kept from the input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError

SCORE = "score"

Write = Callable[[list[pa.ChunkedArray], NDArray[np.float64]], None]


def check_output(out: Path, raw: Path, keep: Sequence[str]) -> None:
    if out.suffix not in (".csv", ".parquet"):
        raise UserError(f"--out {out}: the name must end in .csv or .parquet")
    if out.resolve() == raw.resolve():
        raise UserError(f"--out {out} is the input file")
    if SCORE in keep:
        raise UserError(f"--keep {SCORE}: the scores take that name")


@contextmanager
def score_writer(path: Path, suffix: str, keep: Sequence[str]) -> Iterator[Write]:
    layout = pa.schema([*((name, pa.string()) for name in keep), (SCORE, pa.float64())])
    if suffix == ".parquet":
        with pq.ParquetWriter(path, layout) as writer:
            yield lambda kept, scores: writer.write_table(pa.table([*kept, scores], schema=layout))
    else:
        plain_names = all(name.isalnum() for name in keep)
        options = pyarrow.csv.WriteOptions(quoting_header="none" if plain_names else "needed")
        with pyarrow.csv.CSVWriter(path, layout, write_options=options) as writer:
            yield lambda kept, scores: writer.write_table(pa.table([*map(_as_text, kept), scores], schema=layout))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before what a spreadsheet would run as a formula. Signed numbers stay as they are."""
    formula = pc.match_substring_regex(column, r"^[=+\-@\t\r]")
    number = pc.match_substring_regex(column, r"^[+-][\d.]+([eE][+-]?\d+)?$")
    return pc.if_else(pc.and_not(formula, number), pc.binary_join_element_wise("'", column, ""), column)
