"""Tables of any format: one of users, items and times, and one of items and their categories."""

import re
from functools import partial

import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Source
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.cells import as_present_tokens, as_tokens
from rec_dist.preparation.dates import as_row_times
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import decimal_marks, read_blocks
from rec_dist.preparation.roles import Survey
from rec_dist.preparation.sequences.categories import Categories, match_categories
from rec_dist.preparation.sequences.log import Interactions, Log
from rec_dist.preparation.sequences.settings import InteractionSettings, SequenceSettings

USUAL_NAMES = {
    "user": r"(user|customer|visitor|reviewer)(id)?|uid",
    "item": r"(item|product|movie|article)(id)?|iid|(parent)?asin",
    "time": r"(unix|event)?(review)?(time|date|datetime|timestamp)|ts|createdat",
    "category": r".*category(id)?|cate?(id)?",
}
_TABLE = Source(format="table")


def read_interactions(files: RawFiles, settings: InteractionSettings, report: Report) -> Log:
    survey = Survey(files)
    columns = _columns(survey, {role: getattr(settings, role) for role in ("user", "item", "time")}, report)
    numeric = survey.columns[columns[2]].is_numbers and not settings.date_format
    source = Source(format="table", numeric_time=numeric, date_format=settings.date_format, decimal=settings.decimal)
    return Log(files, read_blocks(files, source, columns), partial(interactions_of, columns, source), report)


def interactions_of(columns: list[str], source: Source, block: Block) -> Interactions:
    """`columns` are those of the user, the item and the time."""
    cells, (user, item, time) = block.read(columns), columns
    return Interactions(
        block.convert(cells, user, as_present_tokens),
        block.convert(cells, item, as_present_tokens),
        block.convert(cells, time, as_row_times, source, decimal_marks(source, block)),
    )


def read_item_table(files: RawFiles, settings: SequenceSettings, items: Vocabulary, report: Report) -> Categories:
    survey, key = Survey(files), getattr(settings, "item", None)
    named = {"item": key if key and survey.has(key) else None, "category": settings.category}
    item, category = columns = _columns(survey, named, report)

    def parse(block: Block) -> tuple[pa.Array, pa.Array]:
        cells = block.read(columns)
        return block.convert(cells, item, as_present_tokens), block.convert(cells, category, as_tokens)

    return match_categories(files, read_blocks(files, _TABLE, columns), parse, items, report)


def has_usual_name(column: str, role: str) -> bool:
    """Whatever its case and punctuation, and the type that RecBole's files add after a colon."""
    return bool(re.fullmatch(USUAL_NAMES[role], re.sub(r":.*|[\W_]", "", column.casefold())))


def _columns(survey: Survey, named: dict[str, str | None], report: Report) -> list[str]:
    """Each role's column: the one that is named, or else the only one with a usual name."""
    columns = {role: survey.find(name) if name else _usual_column(survey, role) for role, name in named.items()}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{survey.place}: {' and '.join(columns)} must be different columns")
    if inferred := [f"{role} = {columns[role]}" for role, name in named.items() if not name]:
        report(Message(f"{survey.place}: going by the names, {', '.join(inferred)}"))
    return list(columns.values())


def _usual_column(survey: Survey, role: str) -> str:
    if len(found := [column for column in survey.columns if has_usual_name(column, role)]) == 1:
        return found[0]
    listed = ", ".join(column[:40] for column in (found or list(survey.columns))[:50])
    raise UserError(f"{survey.place}: cannot tell which column is the {role}: name it with --{role}, among {listed}")
