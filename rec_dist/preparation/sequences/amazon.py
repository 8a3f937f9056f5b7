"""The Amazon reviews of 2014, 2018 and 2023: as JSON lines or ratings CSVs, and their metadata."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.schema import Source
from rec_dist.core.storage import Location
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.cells import as_present_tokens, as_tokens
from rec_dist.preparation.dates import EPOCH_UNITS, NUMERIC_TIME
from rec_dist.preparation.delimited import read_delimited
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import keys_of
from rec_dist.preparation.sequences.categories import Categories, match_categories
from rec_dist.preparation.sequences.columns import has_usual_name
from rec_dist.preparation.sequences.log import Interactions, Log
from rec_dist.preparation.sequences.records import PlainRecordBlock, RecordBlock, as_plain_values, convert_values
from rec_dist.preparation.sequences.settings import AmazonSettings
from rec_dist.preparation.sequences.tables import interactions_of, read_item_table
from rec_dist.preparation.text import read_text

_ROLES = ("user", "item", "time")
_REVIEW_KEYS = (["user_id", "parent_asin", "timestamp"], ["reviewerID", "asin", "unixReviewTime"])
_META_KEYS = (["parent_asin", "categories"], ["asin", "categories", "category"])
_RATINGS = ("1", "2", "3", "4")
_ASIN = r"^(B[0-9A-Z]{9}|\d{9}[\dX])$"
_FIRST_MILLISECONDS = 1e11  # in seconds, the year 5138; in milliseconds, 1973
_MICROSECONDS = EPOCH_UNITS["s"], EPOCH_UNITS["ms"]


def read_reviews(files: RawFiles, settings: AmazonSettings, report: Report) -> Log:
    files.refuse_pipes()
    columns = {path: _review_columns(path) for path in files.paths}

    def blocks(path: Location) -> Iterator[Block]:
        return _records(path, columns[path], PlainRecordBlock) if _holds_records(path) else _ratings(path)

    def parse(block: Block) -> Interactions:
        read = interactions_of(dict(zip(_ROLES, columns[block.path], strict=True)), NUMERIC_TIME, block)
        return read._replace(times=read.times * np.where(read.times < _FIRST_MILLISECONDS, *_MICROSECONDS))

    return Log(files, files.blocks(blocks), parse, report, Source())


def read_metadata(files: RawFiles, settings: AmazonSettings, items: Vocabulary, report: Report) -> Categories:
    if not settings.meta:
        return read_item_table(files, settings, items, report)
    files.refuse_pipes()
    category = partial(_category, path=0 if settings.protocol == "comirec" else -1)

    def parse(block: RecordBlock) -> tuple[pa.Array, pa.Array]:
        item, *keys = block.names
        cells = block.read(block.names)
        listed = block.convert({item: block.convert(cells, item, as_plain_values)}, item, as_present_tokens)
        reviewed = items.ids(keys_of(listed)) <= len(items.values)  # most are not, and need no parsing
        cells = {key: pc.if_else(reviewed, cells[key], b"") for key in keys}
        first, *others = (block.convert(cells, key, convert_values, category) for key in keys)
        return listed, as_tokens(pc.if_else(pc.equal(first, ""), others[0], first) if others else first)

    blocks = files.blocks(lambda path: _records(path, _keys(path, _META_KEYS, "metadata")))
    return match_categories(files, blocks, parse, items, report)


def _category(paths: Any, path: int) -> str:
    """The last entry of that path. From 2018 on there is only one."""
    if paths and isinstance(paths, list) and isinstance(paths[path], list):
        paths = paths[path]
    if not isinstance(paths, list | None) or not all(isinstance(entry, str) for entry in paths or ()):
        raise ValueError("a list of categories, or a list of such lists")
    return paths[-1] if paths else ""


def _holds_records(path: Location) -> bool:
    return next((source.text.lstrip()[:1] in b"{[" for source in read_text(path)), True)


def _records(path: Location, keys: list[str], kind: type[RecordBlock] = RecordBlock) -> Iterator[RecordBlock]:
    return (kind(source, keys) for source in read_text(path))


def _keys(path: Location, editions: Sequence[list[str]], what: str) -> list[str]:
    """Those of the edition whose first key the first lines have."""
    for keys in editions:
        block = next(_records(path, keys), None)
        if block is None or pc.any(pc.not_equal(block.read(keys)[keys[0]], b"")).as_py():
            return keys
    raise UserError(f"{path}, line 1: expected Amazon's {what}, with {' or '.join(keys[0] for keys in editions)}")


def _ratings(path: Location) -> Iterator[Block]:
    def naming(cells: list[str], place: str) -> tuple[Sequence[str], bool]:
        if any(has_usual_name(cell, "user") for cell in cells):
            return cells, True
        if len(cells) != len(_RATINGS):
            raise UserError(f"{place}: expected JSON, or 4 columns (user, item, rating, time), found {len(cells)}")
        return _RATINGS, False

    return read_delimited(path, naming, skip_empty_rows=True)


def _review_columns(path: Location) -> list[str]:
    """Those of the user, the item and the time."""
    if _holds_records(path):
        return _keys(path, _REVIEW_KEYS, "reviews")
    if (block := next(_ratings(path), None)) is None:
        return []
    if block.names != _RATINGS:
        return next((keys for keys in _REVIEW_KEYS if all(map(block.has, keys))), _REVIEW_KEYS[0])
    # Only the look of the ids tells 2014's user,item from 2018's item,user.
    cells = block.read(_RATINGS[:2])
    asins = [n for n in cells if pc.match_substring_regex(as_tokens(cells[n]), _ASIN).true_count > len(cells[n]) / 2]
    if len(asins) != 1:
        raise UserError(
            f"{block.place(0)}: cannot tell whether column 1 or 2 holds the ASINs: add a header line, "
            "such as user_id,parent_asin,rating,timestamp"
        )
    return ["1", "2", "4"] if asins == ["2"] else ["2", "1", "4"]
