"""Whether rows are new to a run, by the periods that it has learnt from."""

from functools import cache, partial
from typing import Any

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Source
from rec_dist.engine.exposure import learnt_splits
from rec_dist.engine.runs import Run
from rec_dist.engine.together import together
from rec_dist.metrics.estimates import Floats
from rec_dist.preparation.parsing import Parser
from rec_dist.serving.raw_rows import RawRows


def period_warnings(runs: dict[str, Run], rows: str | RawRows, ranks: Ranks) -> list[str]:
    """`rows` are a split of the runs' own data, or raw files."""
    if isinstance(rows, RawRows):
        return _of_raw_rows(runs, rows, ranks)
    names = [name for name, run in runs.items() if rows in learnt_splits(run.schema, run.file.periods)]
    warning = "started from a run that has learnt from these rows' period, and may score too well"
    return [f"{name} {warning}" for name in names]


def _of_raw_rows(runs: dict[str, Run], raw: RawRows, ranks: Ranks) -> list[str]:
    times_of, warnings = cache(partial(_own_times, raw, ranks)), []
    for name, run in runs.items():
        source = run.schema.source
        periods = [period for period in run.file.periods if period.numeric == source.numeric_time]
        unknown = f"cannot tell whether {name} has learnt from the period of {raw}"
        if not (source.time and periods):
            warnings.append(f"{unknown}: it knows of no column of times in raw rows")
            continue
        try:
            times = times_of(source)
        except UserError as error:
            warnings.append(f"{unknown}: {error}")
            continue
        inside = np.logical_or.reduce([(period.first <= times) & (times <= period.last) for period in periods])
        first, last = min(period.first for period in periods), max(period.last for period in periods)
        span = f"{source.time_text(first)} to {source.time_text(last)}"
        for rows, relation in ((inside, "from"), (~inside & (times < last), "older than the end of")):
            count, total = ranks.sum_array(np.array([rows.sum(), len(rows)]))
            if count:
                warnings.append(
                    f"{count:,} of {total:,} rows are {relation} the period that {name} has learnt from ({span}), "
                    "so its figures may be too good"
                )
    return warnings


def _own_times(raw: RawRows, ranks: Ranks, source: Source) -> Floats:
    raw.files.refuse_pipes("so its times cannot be read again")
    parser = Parser(source, [], labelled=True, timed=True)
    parts: list[Any] = [np.zeros(0)]
    together(ranks, lambda: parts.extend(parser.parse(block).times for block in raw.own_blocks(parser, ranks)))
    return np.concatenate(parts)
