"""Tables of any format: one of interactions, and one of items and their categories."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from rec_dist.core.progress import Report
from rec_dist.core.schema import Source
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.cells import as_present_tokens, as_tokens
from rec_dist.preparation.dates import as_row_times
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import decimal_marks
from rec_dist.preparation.roles import ColumnSample
from rec_dist.preparation.sequences.categories import Categories, match_categories
from rec_dist.preparation.sequences.columns import Table
from rec_dist.preparation.sequences.log import Interactions, Log
from rec_dist.preparation.sequences.settings import ColumnSettings, SequenceSettings


def read_interactions(files: RawFiles, settings: ColumnSettings, report: Report, kind: type[Table] = Table) -> Log:
    table, times = kind(files, settings.columns, report), ColumnSample()
    if time := table.columns.get("time"):
        times.add(table.sample[time])
    numeric = times.is_numbers and not settings.date_format
    source = Source(format="table", numeric_time=numeric, date_format=settings.date_format, decimal=settings.decimal)
    return Log(files, table.blocks(), partial(interactions_of, table.columns, source), report, source if time else None)


def interactions_of(columns: Mapping[str, str], source: Source, block: Block) -> Interactions:
    """`columns` are by role: the user, the item, and any time and session."""
    convert = partial(block.convert, block.read(columns.values()))
    users, items = (convert(columns[role], as_present_tokens) for role in ("user", "item"))
    times = np.zeros(len(users))
    if "time" in columns:
        times = convert(columns["time"], as_row_times, source, decimal_marks(source, block))
    return Interactions(users, items, times, convert(columns["session"], as_tokens) if "session" in columns else None)


def read_item_table(files: RawFiles, settings: SequenceSettings, items: Vocabulary, report: Report) -> Categories:
    table = Table(files, {"item": getattr(settings, "item", None), "category": settings.category}, report, "item")
    item, category = table.columns.values()

    def parse(block: Block) -> tuple[pa.Array, pa.Array]:
        cells = block.read([item, category])
        return block.convert(cells, item, as_present_tokens), block.convert(cells, category, as_tokens)

    return match_categories(files, table.blocks(), parse, items, report)
