"""The text files of ComiRec's release, read and written: NAME_train.txt, NAME_item_map.txt and so on."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.schema import SPLITS
from rec_dist.core.storage import Location, open_output
from rec_dist.preparation.blocks import Block, Cells
from rec_dist.preparation.cells import as_present_tokens, as_tokens, cast, refuse
from rec_dist.preparation.dates import NUMERIC_TIME, as_row_times
from rec_dist.preparation.delimited import read_delimited
from rec_dist.preparation.earlier import Earlier, report_unknown
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import Codes, KeyIndex
from rec_dist.preparation.sequences.categories import Categories, match_categories, no_categories
from rec_dist.preparation.sequences.lines import refuse_repeats
from rec_dist.preparation.sequences.protocols import Behaviour, gather_histories
from rec_dist.preparation.sequences.words import SplitLines
from rec_dist.preparation.text import read_text

TEXT_FOLDER = "comirec"
_PARTS = (*SPLITS, "item_cate", "user_map", "item_map", "cate_map")
TEXT_FILES = [f"{TEXT_FOLDER}/*_{part}.txt" for part in _PARTS]
_FIRST_IDS = {"user": 0, "item": 1, "cate": 1}
_UNMAPPED_IDS = 1 << 25  # each id below the largest takes a table row, so raw ids must not pass for them


def write_text_files(folder: Location, name: str, behaviour: Behaviour, categories: Categories) -> None:
    histories, paths = behaviour.histories, {part: folder / TEXT_FOLDER / f"{name}_{part}.txt" for part in _PARTS}
    (folder / TEXT_FOLDER).mkdir()
    users, splits = histories.owners, histories.parts
    positions = np.arange(len(users)) - histories.starts[users]
    for index, split in enumerate(SPLITS):
        _write_numbers(paths[split], [column[splits == index] for column in (users, histories.items, positions)])
    placed = np.flatnonzero(categories.of_items)
    _write_numbers(paths["item_cate"], [placed, categories.of_items[placed]])
    for kind, values in (("user", behaviour.users), ("item", behaviour.items.values), ("cate", categories.names)):
        raw = pc.replace_substring_regex(values, r"[\r\n]", " ").to_pylist()
        lines = (f"{value},{number}\n" for number, value in enumerate(raw, _FIRST_IDS[kind]))
        paths[f"{kind}_map"].write_bytes("".join(lines).encode())


def _write_numbers(path: Location, columns: Sequence[NDArray[np.integer]]) -> None:
    table = pa.table(list(columns), names=[""] * len(columns))
    with open_output(path) as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def read_text_files(files: RawFiles, earlier: Earlier | None, report: Report) -> tuple[Behaviour, Categories]:
    """With their item ids and splits. The maps, if they are there, give the raw ids."""
    paths = _find_parts(files)
    user_ids, item_ids, category_ids = (_Ids(kind, paths.get(f"{kind}_map")) for kind in _FIRST_IDS)
    behaviour = _read_splits([paths[split] for split in SPLITS], user_ids, item_ids, earlier, report)
    if "item_cate" not in paths or not paths["item_cate"].stat().st_size:
        return behaviour, no_categories(len(behaviour.items.values))

    def parse(block: Block) -> tuple[pa.Array, pa.Array]:
        cells = block.read(block.names)
        items = block.convert(cells, "item", item_ids.parse)
        return item_ids.raw(items), category_ids.raw(block.convert(cells, "category", category_ids.parse))

    catalogue = RawFiles.find([paths["item_cate"]])
    blocks = catalogue.blocks(lambda path: _rows(path, "item", "category"))
    return behaviour, match_categories(catalogue, blocks, parse, behaviour.items, report)


def _read_splits(
    paths: Sequence[Location], user_ids: "_Ids", item_ids: "_Ids", earlier: Earlier | None, report: Report
) -> Behaviour:
    split_of, parts = np.full(user_ids.stop, -1, np.int8), []

    def claimed(cells: pa.Array, split: int) -> Codes:
        users = user_ids.parse(cells)
        refuse(~np.isin(split_of[users], (-1, split)), cells, "user {} is in an earlier split's file too")
        split_of[users] = split
        return users

    for split, path in enumerate(paths):
        for block in _rows(path, "user", "item", "time"):
            convert = partial(block.convert, block.read(block.names))
            times = convert("time", as_row_times, NUMERIC_TIME, ".")
            parts.append((convert("user", claimed, split), convert("item", item_ids.parse), times))
        if not parts:
            raise UserError(f"{path}, line 1: the file has no rows")
    users, items, times = map(np.concatenate, zip(*parts, strict=True))
    present = split_of[: users.max() + 1] >= 0
    places = np.cumsum(present, dtype=np.int32)
    names = item_ids.raw(np.arange(1, item_ids.stop if item_ids.mapped else items.max() + 1))
    catalogue = earlier.vocabulary("item", names) if earlier else Vocabulary(names)
    items = catalogue.known_ids(names)[items - 1]
    report_unknown(items > 0, "interactions", report)
    owners, splits = places[users] * (items > 0), split_of[users].astype(np.uint8)
    histories, _ = gather_histories(owners, items, times, splits, int(places[-1]))
    return Behaviour(histories, user_ids.raw(np.flatnonzero(present)), catalogue)


def _find_parts(files: RawFiles) -> dict[str, Location]:
    found = {}
    for part in _PARTS:
        paths = [path for path in files.paths if f"_{path.name.lower()}".removesuffix(".gz").endswith(f"_{part}.txt")]
        if len(paths) > 1:
            raise UserError(f"{paths[0]} and {paths[1]} are of two data sets: name one's files, as in 'FOLDER/book_*'")
        if paths:
            found[part] = paths[0]
        elif part in SPLITS:
            raise UserError(f"{files.named[0][0]} has no file such as book_{part}.txt, with lines of user,item,time")
    return found


def _rows(path: Location, *names: str) -> Iterator[Block]:
    return read_delimited(path, lambda cells, place: (names, False), skip_empty_rows=True)


class _MapLines(SplitLines):
    """Lines of `raw,number`. The release quotes nothing, and a category's name may have commas."""

    def _read(self, names: Collection[str], numeric: Collection[str]) -> Cells:
        halves = pc.extract_regex(self.text(), r"^(?P<1>.*),(?P<2>[^,]*)$")
        self.convert({"2": self.text()}, "2", partial(refuse, halves.is_null()), "expected raw,number, found {}")
        return dict(zip(self.names, halves.flatten(), strict=True))


class _Ids:
    """The numbers that the files give to users, items or categories."""

    def __init__(self, kind: str, map_path: Location | None) -> None:
        self._first, self.stop, self.mapped = _FIRST_IDS[kind], _UNMAPPED_IDS, ""
        if map_path:
            self._raw = self._read_map(map_path)
            self.stop, self.mapped = self._first + len(self._raw), f", as in {map_path.name}"

    def raw(self, numbers: NDArray[np.integer]) -> pa.Array:
        return (self._raw.take(numbers - self._first) if self.mapped else pa.array(numbers)).cast(pa.large_string())

    def parse(self, cells: pa.Array) -> Codes:
        reason = f"expected a whole number from {self._first} to {self.stop - 1:,}{self.mapped}, found {{}}"
        numbers = cast(as_tokens(cells), pa.int64(), reason).to_numpy()
        refuse((numbers < self._first) | (numbers >= self.stop), cells, reason)
        return numbers.astype(np.int32)

    def _read_map(self, path: Location) -> pa.Array:
        raw, numbers, seen = [pa.array([], pa.string())], [np.zeros(0, np.int32)], KeyIndex()
        for block in map(_MapLines, read_text(path)):
            cells = block.read(block.names)
            raw.append(block.convert(cells, "1", as_present_tokens))
            numbers.append(block.convert(cells, "2", self.parse))
            block.convert({"1": raw[-1]}, "1", refuse_repeats, seen, "{} is listed twice")
        order = np.argsort(listed := np.concatenate(numbers))
        if len(wrong := np.flatnonzero(listed[order] != self._first + np.arange(len(order)))):
            raise UserError(f"{path}, column 2: the numbers must count up, but {self._first + wrong[0]} is not next")
        return pa.concat_arrays(raw).take(order)
