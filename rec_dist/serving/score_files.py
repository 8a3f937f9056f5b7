"""Scores as CSV or Parquet, beside any columns kept from the input."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.printing import printable
from rec_dist.core.progress import Message, Report
from rec_dist.core.storage import Location, open_output
from rec_dist.preparation.blocks import Cells
from rec_dist.preparation.cells import as_written

SCORE = "score"
_APOSTROPHE = (
    "an apostrophe stands before {:,} of its values, which a spreadsheet would run as formulas. "
    "A .parquet file keeps them unchanged"
)

Write = Callable[[pa.Table], None]


def check_output(out: Location, raw: Sequence[Location], keep: Sequence[str]) -> None:
    if out.suffix not in (".csv", ".parquet"):
        raise UserError(f"--out {out}: the name must end in .csv or .parquet")
    if out.resolve() in [path.resolve() for path in raw]:
        raise UserError(f"--out {out} is the input file")
    if SCORE in keep:
        raise UserError(f"--keep {SCORE}: the scores take that name")


def score_table(kept: Cells, scores: NDArray[np.float64], suffix: str) -> pa.Table:
    if suffix == ".csv":
        kept = {name: as_written(column) for name, column in kept.items()}
    return pa.table(kept | {SCORE: scores})


@contextmanager
def score_writer(path: Location, suffix: str, report: Report) -> Iterator[Write]:
    """The file is opened by the first table, whose columns' types Parquet keeps."""
    with ExitStack() as stack:
        writer, layout, changed = None, None, Counter[str]()

        def write(table: pa.Table) -> None:
            nonlocal writer, layout
            if suffix == ".csv":
                table = _without_formulas(table, changed)
            if writer is None:
                file = stack.enter_context(open_output(path))
                writer, layout = stack.enter_context(_open(file, suffix, table.schema)), table.schema
            try:
                writer.write_table(table.cast(layout))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise UserError(f"--keep: the input files differ in a column's type; write a .csv ({error})") from None

        yield write
    for name, count in (+changed).items():
        report(Message(f"warning: --keep {printable(name)}: {_APOSTROPHE.format(count)}"))


def _open(file: pa.NativeFile, suffix: str, layout: pa.Schema) -> pq.ParquetWriter | pyarrow.csv.CSVWriter:
    if suffix == ".parquet":
        return pq.ParquetWriter(file, layout)
    plain_names = all(re.fullmatch(r"\w+", name) for name in layout.names)
    options = pyarrow.csv.WriteOptions(quoting_header="none" if plain_names else "needed")
    return pyarrow.csv.CSVWriter(file, layout, write_options=options)


def _without_formulas(table: pa.Table, changed: Counter[str]) -> pa.Table:
    """Put an apostrophe before what a spreadsheet would run as a formula. Signed numbers stay as they are."""
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if name != SCORE:
            number = pc.match_substring_regex(column, r"^[+-][\d.]+([eE][+-]?\d+)?$")
            formula = pc.and_not(pc.match_substring_regex(column, r"^[=+\-@\t\r]"), number)
            changed[name] += pc.sum(formula, min_count=0).as_py()
            guarded = pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
            table = table.set_column(place, name, guarded)
    return table
