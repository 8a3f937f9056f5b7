"""Criteo's click logs: a label, 13 counts and 26 tokens on each line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rec_dist.core.errors import UserError
from rec_dist.core.schema import LABEL
from rec_dist.preparation.delimited import MISSING_NUMBERS, DelimitedBlock, is_number, split_line
from rec_dist.preparation.text import TextBlock, read_blocks

NUMERIC = tuple(f"I{n}" for n in range(1, 14))
CATEGORICAL = tuple(f"C{n}" for n in range(1, 27))
FEATURES = (*NUMERIC, *CATEGORICAL)
COLUMNS = (LABEL, *FEATURES)


def read_criteo(paths: Sequence[Path], labelled: bool) -> Iterator[DelimitedBlock]:
    """Blocks of the files' rows, in order. Each file's first line tells its delimiter and columns."""
    for path in paths:
        block, empty = None, True
        for source in read_blocks(path):
            if source.is_blank:
                continue
            block = replace(block, source=source) if block else _first_block(source, labelled)
            if not block.source.is_blank:
                empty = False
                yield block
        if empty:
            raise UserError(f"{path}, line 1: the file has no rows")


def _first_block(source: TextBlock, labelled: bool) -> DelimitedBlock:
    number, line = next(source.lines())
    place = f"{source.path}, line {number}"
    delimiter = max("\t,;", key=lambda mark: line.count(mark.encode()))
    cells = split_line(line, delimiter, place)
    names = None
    if _is_header(cells):
        source = replace(source, text=source.text.replace(line, b"", 1))
        names = _names_from_header(cells, labelled, place)
    numeric = (LABEL, *NUMERIC) if labelled else NUMERIC
    return DelimitedBlock(source, delimiter, names or _names_by_position(cells, labelled, place), numeric, CATEGORICAL)


def _is_header(cells: list[str]) -> bool:
    """Names throughout, or the column numbers that pandas writes. The first and last may be nameless."""
    numbered = cells == [str(n) for n in range(len(cells))]
    return numbered or (all(cell not in MISSING_NUMBERS for cell in cells[1:-1]) and not any(map(is_number, cells)))


def _names_from_header(cells: list[str], labelled: bool, place: str) -> tuple[str, ...] | None:
    """None if the header has names of its own, which say nothing about the order."""
    known = {name.lower(): name for name in COLUMNS}
    names = tuple(known.get(cell.lower(), cell) for cell in cells)
    if not set(CATEGORICAL) & set(names):
        return None
    if labelled and names[1:] == FEATURES:
        return COLUMNS
    for name in COLUMNS if labelled else FEATURES:
        if name not in names:
            raise UserError(f"{place}: the header has no column {name}")
        if names.count(name) > 1:
            raise UserError(f"{place}: the header names column {name} twice")
    return names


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
