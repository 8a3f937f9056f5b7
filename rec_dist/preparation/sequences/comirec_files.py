"""The text files of ComiRec's release, read and written: NAME_train.txt, NAME_item_map.txt and so on."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import SPLITS
from rec_dist.preparation.cells import as_present_numbers, as_present_tokens, as_tokens, cast, refuse
from rec_dist.preparation.delimited import read_delimited
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import Codes, KeyIndex
from rec_dist.preparation.sequences.categories import Categories, no_categories
from rec_dist.preparation.sequences.lines import read_lines, refuse_repeats
from rec_dist.preparation.sequences.protocols import Behaviour, gather_histories

TEXT_FOLDER = "comirec"
_PARTS = (*SPLITS, "item_cate", "user_map", "item_map", "cate_map")
TEXT_FILES = [f"{TEXT_FOLDER}/*_{part}.txt" for part in _PARTS]
_FIRST_IDS = {"user": 0, "item": 1, "cate": 1}
_UNMAPPED_IDS = 1 << 25  # each id below the largest takes a table row, so raw ids must not pass for them


def write_text_files(folder: Path, name: str, behaviour: Behaviour, categories: Categories) -> None:
    histories, paths = behaviour.histories, {part: folder / TEXT_FOLDER / f"{name}_{part}.txt" for part in _PARTS}
    (folder / TEXT_FOLDER).mkdir()
    users = np.repeat(np.arange(len(behaviour.users), dtype=np.int32), histories.lengths)
    positions = np.arange(len(users)) - histories.starts[users]
    splits = (positions >= histories.valid_from[users]).astype(np.uint8) + (positions >= histories.test_from[users])
    for index, split in enumerate(SPLITS):
        _write_numbers(paths[split], [column[splits == index] for column in (users, histories.items, positions)])
    placed = np.flatnonzero(categories.of_items)
    _write_numbers(paths["item_cate"], [placed, categories.of_items[placed]])
    for kind, values in (("user", behaviour.users), ("item", behaviour.items.values), ("cate", categories.names)):
        raw = pc.replace_substring_regex(values, r"[\r\n]", " ").to_pylist()
        lines = (f"{value},{number}\n" for number, value in enumerate(raw, _FIRST_IDS[kind]))
        paths[f"{kind}_map"].write_text("".join(lines), encoding="utf-8", newline="")


def _write_numbers(path: Path, columns: Sequence[NDArray[np.integer]]) -> None:
    table = pa.table(list(columns), names=[""] * len(columns))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False))


def read_text_files(files: RawFiles) -> tuple[Behaviour, Categories]:
    """With their ids and splits. The maps, if they are there, give the raw ids."""
    paths = _find_parts(files)
    ids = {kind: _Ids(kind, paths.get(f"{kind}_map")) for kind in _FIRST_IDS}
    split_of = np.full(ids["user"].stop, -1, np.int8)
    parts: list[list[NDArray[Any]]] = []

    def users_in(split: int, cells: pa.Array) -> Codes:
        users = ids["user"].parse(cells)
        refuse(~np.isin(split_of[users], (-1, split)), cells, "user {} is in an earlier split's file too")
        split_of[users] = split
        return users

    for index, split in enumerate(SPLITS):
        parts += _read_numbers(
            paths[split], user=partial(users_in, index), item=ids["item"].parse, time=as_present_numbers
        )
    if not (split_of == 0).any():
        raise UserError(f"{paths['train']}, line 1: the file has no rows")
    users, items, times = map(np.concatenate, zip(*parts, strict=True))
    present = np.flatnonzero(split_of >= 0)
    places = np.cumsum(split_of[: present[-1] + 1] >= 0, dtype=np.int32)
    histories = gather_histories(places[users], items, times, split_of[users].astype(np.uint8), len(present))
    names = ids["item"].names(items.max())
    behaviour = Behaviour(histories, ids["user"].names(present[-1]).take(present), Vocabulary(names))
    categories = no_categories(len(names))
    if "item_cate" in paths:
        for listed, numbers in _read_numbers(paths["item_cate"], item=ids["item"].parse, category=ids["cate"].parse):
            categories.of_items[listed[listed <= len(names)]] = numbers[listed <= len(names)]
        categories = categories._replace(names=ids["cate"].names(categories.of_items.max()))
    return behaviour, categories


def _find_parts(files: RawFiles) -> dict[str, Path]:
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


class _Ids:
    """The numbers that the files give to users, items or categories."""

    def __init__(self, kind: str, map_path: Path | None) -> None:
        self._first, self._map_path, self.stop = _FIRST_IDS[kind], None, _UNMAPPED_IDS
        self._raw = self._read_map(map_path) if map_path else None
        if self._raw is not None:
            self._map_path, self.stop = map_path, self._first + len(self._raw)

    def names(self, largest: int) -> pa.Array:
        numbers = pa.array(np.arange(self._first, largest + 1))
        return (numbers if self._raw is None else self._raw).cast(pa.large_string())

    def parse(self, cells: pa.Array) -> Codes:
        mapped = f", as in {self._map_path.name}" if self._map_path else ""
        reason = f"expected a whole number from {self._first} to {self.stop - 1:,}{mapped}, found {{}}"
        numbers = cast(as_tokens(cells), pa.int64(), reason).to_numpy()
        refuse((numbers < self._first) | (numbers >= self.stop), cells, reason)
        return numbers.astype(np.int32)

    def _read_map(self, path: Path) -> pa.Array:
        """Lines of `raw,number`. The release quotes nothing, and a category's name may have commas."""
        raw, numbers, seen = [pa.array([], pa.string())], [np.zeros(0, np.int32)], KeyIndex()
        for block in read_lines(path):
            halves = pc.extract_regex(block.text(), r"^(?:(?P<1>.*),)?(?P<2>[^,]*)$")
            cells = dict(zip("12", halves.flatten(), strict=True))
            raw.append(block.convert(cells, "1", as_present_tokens))
            numbers.append(block.convert(cells, "2", self.parse))
            block.convert({"1": raw[-1]}, "1", refuse_repeats, seen, "{} is listed twice")
        order = np.argsort(listed := np.concatenate(numbers))
        if len(wrong := np.flatnonzero(listed[order] != self._first + np.arange(len(order)))):
            raise UserError(f"{path}, column 2: the numbers must count up, but {self._first + wrong[0]} is not next")
        return pa.concat_arrays(raw).take(order)


def _read_numbers(path: Path, **parsers: Callable[[pa.Array], Any]) -> Iterator[list[NDArray[Any]]]:
    """The columns of a file without a header, block by block."""
    for block in read_delimited(path, lambda cells, place: (list(parsers), False), skip_empty_rows=True):
        cells = block.read(parsers)
        yield [block.convert(cells, name, parse) for name, parse in parsers.items()]
