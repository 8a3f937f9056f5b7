"""Scores as CSV or Parquet, beside any columns kept from the input."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Cells
from rec_dist.preparation.cells import as_written

SCORE = "score"

Write = Callable[[Cells, NDArray[np.float64]], None]


def check_output(out: Path, raw: Sequence[Location], keep: Sequence[str]) -> None:
    if out.suffix not in (".csv", ".parquet"):
        raise UserError(f"--out {out}: the name must end in .csv or .parquet")
    if out.resolve() in (path.resolve() for path in raw):
        raise UserError(f"--out {out} is the input file")
    if SCORE in keep:
        raise UserError(f"--keep {SCORE}: the scores take that name")


@contextmanager
def score_writer(path: Path, suffix: str) -> Iterator[Write]:
    """Parquet keeps the types that the first rows' columns have."""
    with ExitStack() as stack:
        writer, layout = None, None

        def write(kept: Cells, scores: NDArray[np.float64]) -> None:
            nonlocal writer, layout
            if suffix == ".csv":
                kept = {name: _without_formulas(as_written(column)) for name, column in kept.items()}
            table = pa.table(kept | {SCORE: scores})
            if writer is None:
                writer, layout = stack.enter_context(_open(path, suffix, table.schema)), table.schema
            try:
                writer.write_table(table.cast(layout))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise UserError(f"--keep: the input files differ in a column's type; write a .csv ({error})") from None

        yield write


def _open(path: Path, suffix: str, layout: pa.Schema) -> pq.ParquetWriter | pyarrow.csv.CSVWriter:
    if suffix == ".parquet":
        return pq.ParquetWriter(path, layout)
    plain_names = all(re.fullmatch(r"\w+", name) for name in layout.names)
    options = pyarrow.csv.WriteOptions(quoting_header="none" if plain_names else "needed")
    return pyarrow.csv.CSVWriter(path, layout, write_options=options)


def _without_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would run as a formula. Signed numbers stay as they are."""
    formula = pc.match_substring_regex(column, r"^[=+\-@\t\r]")
    number = pc.match_substring_regex(column, r"^[+-][\d.]+([eE][+-]?\d+)?$")
    return pc.if_else(pc.and_not(formula, number), pc.binary_join_element_wise("'", column, ""), column)
