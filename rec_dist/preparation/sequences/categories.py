"""Each item's category, from a catalogue that may list more items than the interactions have, or fewer."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.data.histories import load_categories
from rec_dist.preparation.blocks import AnyBlock, parse_blocks
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.keys import Codes, keys_of


class Categories(NamedTuple):
    names: pa.Array  # of the ids from 1
    of_items: Codes  # by item id, the missing and unseen ones included; 0 where an item has none

    def after(self, earlier: Earlier, report: Report) -> "Categories":
        """With the earlier data's ids, and its category for each item that has none here."""
        if not earlier.field("category"):
            if len(self.names):
                raise UserError(f"categories cannot be added with --like: {earlier.folder} has none")
            return self
        vocabulary = earlier.vocabulary("category", self.names)
        of_items = np.append(np.int32(0), vocabulary.ids(keys_of(self.names)))[self.of_items]
        before = load_categories(earlier.folder, earlier.schema)[:-1]
        lacking = np.flatnonzero(self.of_items[: len(before)] == 0)
        unseen = before[lacking] == len(earlier.values("category")) + 1
        of_items[lacking] = np.where(unseen, vocabulary.size - 1, before[lacking])
        if kept := np.count_nonzero(before[lacking]):
            without = np.count_nonzero(of_items[1:-1] == 0)
            rest = f", and {without:,} have none: list them with --items" * bool(without)
            report(Message(f"{kept:,} items keep their category from {earlier.folder}{rest}"))
        return Categories(vocabulary.values, of_items)


def no_categories(items: int) -> Categories:
    return Categories(pa.array([], pa.large_string()), np.zeros(items + 2, np.int32))


def match_categories(
    files: RawFiles,
    blocks: Iterable[AnyBlock],
    parse: Callable[[AnyBlock], tuple[pa.Array, pa.Array]],
    items: Vocabulary,
    report: Report,
) -> Categories:
    """`parse` gives items and their categories. Those with most items come first, and an item's first one counts."""
    counter, name, total = ValueCounter(), files.named[0][0], len(items.values)

    def matched(block: AnyBlock) -> tuple[Codes, Codes]:
        listed, categories = parse(block)
        ids = items.ids(keys_of(listed))
        return ids[ids <= total], counter.code(categories.filter(ids <= total))

    ids, codes = map(np.concatenate, zip(*parse_blocks("categories", files, blocks, matched, report), strict=True))
    if not len(ids):
        raise UserError(
            f"{name} and the interactions share no item, such as {items.values[0].as_py()!r}: do they belong together?"
        )
    absent = total - len(np.unique(ids))
    ids, codes, of_items = ids[codes > 0], codes[codes > 0], np.zeros(items.size, np.int32)
    placed, first = np.unique(ids, return_index=True)
    of_items[placed] = codes[first]
    if lacking := total - len(placed):
        reasons = f"{absent:,} are not in {name}, and {lacking - absent:,} have an empty one"
        report(Message(f"warning: {lacking:,} of {total:,} items have no category: {reasons}"))
    if several := len(np.unique(ids[of_items[ids] != codes])):
        report(Message(f"warning: {name} lists {several:,} items under several categories; each keeps its first"))
    counter.count(of_items)
    vocabulary, final_ids = counter.choose(1)
    return Categories(vocabulary.values, final_ids[of_items])
