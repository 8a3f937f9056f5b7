"""Which column of a table holds the candidate that a history's entries are compared with."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Field
from rec_dist.preparation.cells import as_token_lists, as_tokens
from rec_dist.preparation.roles import Survey
from rec_dist.preparation.settings import TableSettings

# Columns of small whole numbers overlap by chance, so the best must be far ahead.
_LEAST_OVERLAP, _LEAST_LEAD = 0.1, 3


def with_candidates(
    groups: list[list[str]], fields: Sequence[Field], survey: Survey, settings: TableSettings, report: Report
) -> list[list[str]]:
    """The `groups` of columns that share a table, with each history in that of its candidate."""
    singles = [f.raw_column for f in fields if f.kind == "category" and not f.multi and f.part is None]
    named = survey.histories(settings)
    for field in (field for field in fields if field.history):
        column, candidate = field.raw_column, named[field.raw_column]
        if not candidate and not any(column in group and set(group) & set(singles) for group in groups):
            candidate = _most_alike(field, singles, survey)
            report(Message(f"going by the ids they share, the candidate of history {column} is {candidate}"))
        if candidate and candidate not in singles:
            raise UserError(f"--history {column}={candidate}: the candidate must be a categorical column")
        members = {column, candidate or column}
        members = members.union(*(group for group in groups if members & set(group)))
        groups = [*(group for group in groups if not members & set(group)), sorted(members)]
        if len(several := sorted(members & set(singles))) > 1:
            raise UserError(f"history {column} can have one candidate, but shares a table with {', '.join(several)}")
        if len(several := sorted(members & named.keys())) > 1:
            raise UserError(
                f"histories {', '.join(several)} have the same candidate, which can have only one: name another for "
                "each, or make the others plain lists with --multi"
            )
    return groups


def _most_alike(history: Field, columns: Sequence[str], survey: Survey) -> str:
    name = history.raw_column
    entries = as_token_lists(survey.columns[name].values, history.separator or "\0").flatten().unique()
    overlaps = sorted((_overlap(entries, as_tokens(survey.columns[c].values).unique()), c) for c in columns)
    (second, _), (best, column) = [(0.0, ""), (0.0, "COLUMN"), *overlaps][-2:]
    if best < max(_LEAST_OVERLAP, _LEAST_LEAD * second):
        raise UserError(
            f"cannot tell from the first rows which column holds the candidate of history {name}: name it, as in "
            f"--history {name}=COLUMN, among {', '.join(columns[:50])}"
        )
    return column


def _overlap(some: pa.Array, others: pa.Array) -> float:
    shared: int = pc.is_in(some, others).true_count
    return shared / max(1, len(some) + len(others) - shared)
