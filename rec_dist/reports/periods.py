"""Whether raw rows are new to a run, by the periods that it has learnt from."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Source
from rec_dist.engine.runs import Run
from rec_dist.metrics.estimates import Floats
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import Parser


def period_warnings(runs: dict[str, Run], raw: Path) -> list[str]:
    @cache
    def times_of(source: Source) -> Floats:
        parser = Parser(source, [], labelled=True, timed=True)
        parts: list[Any] = [parser.parse(block).times for block in parser.blocks(RawFiles.find([raw]))]
        return np.concatenate(parts)

    warnings = []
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
            if count := rows.sum():
                warnings.append(
                    f"{count:,} of {len(times):,} rows are {relation} the period that {name} has learnt from ({span}), "
                    "so its figures may be too good"
                )
    return warnings
