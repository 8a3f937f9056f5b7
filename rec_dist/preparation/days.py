"""Times for the formats that have none: a file's day, or the order of the rows."""

import re
from collections.abc import Sequence
from itertools import pairwise

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Source
from rec_dist.core.storage import Location


def day_of(path: Location) -> int | None:
    """As in day_3.gz or day=3/part-0.parquet."""
    numbers = re.findall(r"(?i)(?<![a-z])day[_=-]?(\d+)", f"{path.parent.name}/{path.name}")
    return int(numbers[-1]) if numbers else None


def check_order(paths: Sequence[Location], source: Source) -> None:
    days = [(day, path) for path in paths if (day := day_of(path)) is not None]
    if source.order == "day" and len(days) < len(paths):
        nameless = next(path for path in paths if day_of(path) is None)
        raise UserError(f"{nameless}: --time day needs names such as day_3.gz; --time row goes by the order of rows")
    for (day, path), (next_day, next_path) in pairwise(days if source.order == "row" else []):
        if next_day < day:  # as globs and folders give day_10 before day_2
            raise UserError(f"{path} is read before {next_path}: name the files oldest first, or pass --time day")
