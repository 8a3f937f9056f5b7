"""A run's best checkpoint, judged on prepared or raw rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import ROW, SPLITS, WEIGHT, Schema
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns, check_shards
from rec_dist.engine.baselines import BASELINE, baseline_of, beside
from rec_dist.engine.job import Job
from rec_dist.engine.network import SCORING_BATCH_SIZE, Network
from rec_dist.engine.runs import Run
from rec_dist.engine.together import together
from rec_dist.metrics import Metrics, Outcomes
from rec_dist.metrics.binary import all_metrics, sliced_metrics
from rec_dist.metrics.estimates import Codes
from rec_dist.metrics.figures import Origin
from rec_dist.metrics.ranking import RankedUsers
from rec_dist.serving.periods import period_warnings
from rec_dist.serving.predictions import check_scores_raw_rows
from rec_dist.serving.raw_rows import RawReader, RawRows, token_column
from rec_dist.serving.scoring import best_network, scoring_job
from rec_dist.serving.slices import MISSING, Slicer, id_names


class Slicing(NamedTuple):
    codes: Codes  # by row
    names: Callable[[Sequence[int]], dict[int, str]]  # of some codes, in the order to show them


class Scored(NamedTuple):
    """One rank's rows, less those of weight 0."""

    outcomes: Outcomes
    numbers: Codes | None  # in the input, where preparing has shuffled them
    slicings: dict[str, Slicing]


def is_raw(data: Location | None) -> bool:
    return data is not None and not (data / Schema.file_name).exists()


@dataclass(frozen=True)
class Trial:
    run: Run
    job: Job
    rows: str | RawRows  # a split, or raw files
    slicers: Sequence[Slicer] = ()

    @classmethod
    def of(
        cls, run: Run, split: str | None, data: Location | None, by: Sequence[str], workers: int | None, **settings: Any
    ) -> Self:
        """`data` is raw rows, or the prepared folder if it has moved. All is checked before any worker starts."""
        raw = is_raw(data)
        slicers = [Slicer.of(column, run.schema, raw) for column in dict.fromkeys(by)]
        if data is not None and raw:
            if split is not None:
                raise UserError("raw rows are evaluated whole: leave out --split")
            check_scores_raw_rows(run.folder, run.schema)
            job = scoring_job(run, run.folder, workers, **settings)
            return cls(run, job, RawRows.find([data], job.workers, bool(job.hardware.nodes)), slicers)
        split = split or "test"
        refuse_unknown([split], SPLITS, "split")
        folder = run.find_data(data)
        job = scoring_job(run, folder, workers, **settings)
        if not job.schema.splits[split].rows:
            raise UserError(f"{folder} has no {split} rows")
        check_shards(folder, job.schema, [split])
        return cls(run, job, split, slicers)

    @property
    def origin(self) -> Origin:
        if isinstance(self.rows, RawRows):
            return Origin("raw", file=str(self.rows))
        return Origin.of(self.run.schema, self.rows)

    @property
    def shared(self) -> list[Location]:
        """The files by which a worker tells that it sees the same folders."""
        return [self.run.folder / Schema.file_name, self.job.data / Schema.file_name]

    def evaluate(self, ranks: Ranks, report: Report) -> Metrics:
        metrics = self.metrics(self.score(ranks, report), ranks, report)
        if self.run.file.periods:
            for warning in period_warnings({self.run.folder.name: self.run}, self.rows, ranks):
                report(Message(f"warning: {warning}"))
        return metrics

    def score(self, ranks: Ranks, report: Report) -> Scored:
        network, kept = best_network(self.run, self.job, ranks), defaultdict(list)
        sources = {s.column: s.field.name if s.field else token_column(s.column) for s in self.slicers}

        def keeping(columns: Columns) -> Columns:
            for name in columns.keys() & {ROW, *sources.values()}:
                kept[name].append(
                    columns[name].take(np.flatnonzero(columns[WEIGHT])) if WEIGHT in columns else columns[name]
                )
            return columns

        outcomes = network.outcomes(map(keeping, self._batches(network, report)))
        slicings = {s.column: self._slicing(s, kept[sources[s.column]], ranks) for s in self.slicers}
        return Scored(outcomes, np.concatenate(kept[ROW]) if ROW in kept else None, slicings)

    def metrics(self, scored: Scored, ranks: Ranks, report: Report) -> Metrics:
        outcomes, click_rate = scored.outcomes, self.run.file.click_rate
        if isinstance(outcomes, RankedUsers):
            return replace(beside(outcomes.metrics(ranks), self._baseline(ranks, report)), origin=self.origin)
        metrics = replace(all_metrics(outcomes, ranks, click_rate), origin=self.origin)
        for column, (codes, names) in scored.slicings.items():
            parts = sliced_metrics(outcomes, codes, ranks, click_rate)
            metrics.slices[column] = [(name, parts[code]) for code, name in names(list(parts)).items()]
        return metrics

    def _baseline(self, ranks: Ranks, report: Report) -> Metrics | None:
        if not (job := baseline_of(self.job)):
            return None
        trial = Trial(replace(self.run, folder=self.run.folder / BASELINE), job, self.rows)
        return trial.metrics(trial.score(ranks, report), ranks, report)

    def _batches(self, network: Network, report: Report) -> Iterator[Columns]:
        if isinstance(self.rows, RawRows):
            tokens = [slicer.column for slicer in self.slicers if not slicer.field]
            for share in RawReader(self.run, self.rows, network.ranks, labelled=True, tokens=tokens).rounds(report):
                yield from share.batches
            return
        total = -(-self.job.schema.splits[self.rows].rows // (SCORING_BATCH_SIZE * network.ranks.size))
        for done, columns in enumerate(network.held_out(self.rows), 1):
            yield columns
            report(Progress(f"evaluating {self.job.recipe.model}", done, total))

    def _slicing(self, slicer: Slicer, parts: Sequence[Any], ranks: Ranks) -> Slicing:
        if slicer.field:
            return Slicing(np.concatenate(parts), partial(id_names, self.run.folder, slicer.field))
        values = pa.chunked_array(parts).fill_null("")
        names = list(dict.fromkeys(chain(*together(ranks, values.unique().to_pylist))))
        codes = pc.index_in(values, pa.array(names, values.type)).to_numpy()
        return Slicing(codes, lambda shown: {code: names[code] or MISSING for code in shown})
