"""Criteo's click logs: a label, 13 counts and 26 tokens on each line, with or without a header."""

from collections.abc import Sequence

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL
from rec_dist.preparation.cells import MISSING_NUMBERS

NUMERIC = tuple(f"I{n}" for n in range(1, 14))
CATEGORICAL = tuple(f"C{n}" for n in range(1, 27))
FEATURES = (*NUMERIC, *CATEGORICAL)
COLUMNS = (LABEL, *FEATURES)


def criteo_names(cells: list[str], place: str, labelled: bool) -> tuple[Sequence[str], bool]:
    """The columns' names, and whether the first line is a header."""
    is_header = _is_header(cells)
    names = tuple(cell.upper() for cell in cells)
    if not (is_header and set(CATEGORICAL) & set(names)):  # names of its own say nothing about the order
        return _names_by_position(cells, labelled, place), is_header
    return (COLUMNS if labelled and names[1:] == FEATURES else cells), True


def _is_header(cells: list[str]) -> bool:
    """Names throughout, or the column numbers that pandas writes. The first and last may be nameless."""
    numbered = cells == [str(n) for n in range(len(cells))]
    return numbered or (all(cell not in MISSING_NUMBERS for cell in cells[1:-1]) and not any(map(_is_number, cells)))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def _names_by_position(cells: list[str], labelled: bool, place: str) -> tuple[str, ...]:
    if len(cells) == len(COLUMNS):
        return COLUMNS
    if len(cells) == len(FEATURES) and not labelled:
        return FEATURES
    if cells[len(COLUMNS) :] == [""]:  # each line ends in a delimiter
        return (*COLUMNS, "after C26")
    column = COLUMNS[min(len(cells), len(COLUMNS) - 1)]
    hint = " (a file without labels can only be given to predict)" if len(cells) == len(FEATURES) else ""
    raise UserError(f"{place}, column {column}: expected 40 columns (label, I1-I13, C1-C26), found {len(cells)}{hint}")
