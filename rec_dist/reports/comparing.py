"""Several runs, judged on the very same rows."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from os.path import commonpath
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import SPLITS
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.engine.plans import usual_split
from rec_dist.engine.runs import Run
from rec_dist.metrics import Metrics, Outcomes
from rec_dist.metrics.estimates import Estimate
from rec_dist.metrics.scores import ClickEstimates, Scores, dealt_by
from rec_dist.reports.differences import Difference, differences, shortfall
from rec_dist.serving.evaluating import Scored, Trial
from rec_dist.serving.periods import period_warnings
from rec_dist.serving.raw_rows import RawRows
from rec_dist.transforms.leaves import Forest


@dataclass(frozen=True)
class Entry:
    run: str
    model: str
    metrics: Metrics
    rows_per_s: float | None  # in training
    parameters: int
    bytes: int  # of its weights and any trees, without an optimizer's state


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]  # best first
    differences: list[Difference]
    warnings: list[str]

    @property
    def lead(self) -> Metrics:
        """The best run's metrics, which also tell what all were judged on."""
        return self.entries[0].metrics

    def behind_best(self, run: str, metric: str) -> Difference | None:
        """None for the best run, and where the metric is undefined."""
        return next((gap for gap in self.differences if (gap.run, gap.metric) == (run, metric)), None)

    def standing(self, entry: Entry, metric: str) -> str:
        return str(self.behind_best(entry.run, metric) or "best") if entry.metrics[metric] is not None else ""

    def as_dict(self) -> dict[str, Any]:
        runs = [
            {name: value for name, value in vars(e).items() if name != "metrics"} | e.metrics.as_dict()
            for e in self.entries
        ]
        origin = self.lead.origin.as_dict() if self.lead.origin else {}
        gaps = [asdict(gap) for gap in self.differences]
        return {**origin, "rows": self.lead.rows, "runs": runs, "differences": gaps, "warnings": self.warnings}


def named_runs(folders: Sequence[Location]) -> dict[str, Run]:
    """By their paths below the folder that they all share."""
    runs = [Run.open(folder) for folder in folders]
    if len({run.folder for run in runs}) < len(runs) or not runs:
        raise UserError("name each run once")
    paths = [PurePosixPath("/", str(run.folder)) for run in runs]
    common = commonpath([path.parent for path in paths])
    return {str(path.relative_to(common)): run for path, run in zip(paths, runs, strict=True)}


def by_rows(runs: dict[str, Run], split: str | None) -> list[dict[str, Run]]:
    """In sets that have the same rows in `split`, or else in the split that each is usually judged on."""
    alike: dict[Hashable, dict[str, Run]] = {}
    for name, run in runs.items():
        schema, own = run.schema, split or usual_split(run.schema)
        refuse_unknown([own], SPLITS, "split")
        protocol = schema.sequences.protocol if schema.sequences else None
        part, variant = schema.splits[own], 0
        key = protocol, own, part.identity or schema.model_dump_json()
        while any(part.contradicts(one.schema.splits[own]) for one in alike.setdefault((key, variant), {}).values()):
            variant += 1
        alike[key, variant][name] = run
    return list(alike.values())


def refuse_unlike(sets: Sequence[dict[str, Run]], split: str | None) -> None:
    if len(sets) > 1:
        (first, one), (second, other) = (next(iter(runs.items())) for runs in sets[:2])
        ranking = one.schema.for_retrieval or other.schema.for_retrieval
        raise UserError(
            f"{first} and {second} have different {split or usual_split(one.schema)} rows, so their figures do not "
            f"compare: train them on one prepared folder{'' if ranking else ', or score them on new rows with --data'}"
        )


def compare(trials: dict[str, Trial], ranks: Ranks, report: Report) -> Comparison:
    scored = _paired({name: trial.score(ranks, report) for name, trial in trials.items()}, ranks)
    entries = [_entry(name, trial, trial.metrics(scored[name], ranks, report)) for name, trial in trials.items()]
    headline, gaps = entries[0].metrics.headline, []
    entries.sort(key=lambda entry: [shortfall(metric, entry.metrics[metric] or 0) for metric in headline])
    if len(trials) > 1:
        estimates = {entry.run: _estimates(scored[entry.run].outcomes, ranks) for entry in entries}
        for metric in headline:
            gaps += differences(metric, {run: own[metric] for run, own in estimates.items()})
    return Comparison(entries, gaps, _warnings(trials, ranks))


def _paired(scored: dict[str, Scored], ranks: Ranks) -> dict[str, Scored]:
    """With each row in the same place for every run, and in the groups of the first run that has any."""
    if len(scored) == 1:
        return scored
    scored = {name: _in_input_order(one, ranks) for name, one in scored.items()}
    first, *others = scored
    for name in others:
        alike = all(map(np.array_equal, _marks(scored[first]), _marks(scored[name])))
        if not all(ranks.gather(alike)):
            raise UserError(
                f"{first} and {name} differ in the labels or weights of the rows, so their figures do not compare"
            )
    clicks = {name: one.outcomes for name, one in scored.items() if isinstance(one.outcomes, Scores)}
    groups = next((scores.groups for scores in clicks.values() if scores.groups is not None), None)
    return scored | {name: scored[name]._replace(outcomes=clicks[name]._replace(groups=groups)) for name in clicks}


def _in_input_order(scored: Scored, ranks: Ranks) -> Scored:
    """Preparing shuffles stored rows. Others come in one order, but where ranks part them may differ by run."""
    scores, numbers, slicings = scored
    if not isinstance(scores, Scores):
        return scored
    if numbers is None:
        numbers = int(sum(ranks.gather(len(scores.labels))[: ranks.rank])) + np.arange(len(scores.labels))
    moved = dealt_by(numbers, ranks, numbers, *scores, *(slicing.codes for slicing in slicings.values()))
    order = np.argsort(moved[0])
    columns: list[Any] = [None if column is None else column[order] for column in moved]
    codes = zip(slicings, columns[1 + len(scores) :], strict=True)
    slicings = {name: slicings[name]._replace(codes=own) for name, own in codes}
    return Scored(Scores(*columns[1 : 1 + len(scores)]), columns[0], slicings)


def _marks(scored: Scored) -> list[Any]:
    """What must agree for rows to pair."""
    outcomes = scored.outcomes
    if isinstance(outcomes, Scores):
        return [scored.numbers, outcomes.labels, outcomes.weights]
    return [len(outcomes.values[outcomes.watched])]


def _estimates(outcomes: Outcomes, ranks: Ranks) -> dict[str, Estimate]:
    return (
        dict(ClickEstimates.of(outcomes, ranks).headline())
        if isinstance(outcomes, Scores)
        else outcomes.estimates(ranks)
    )


def _entry(name: str, trial: Trial, metrics: Metrics) -> Entry:
    state = trial.run.state
    trees = (trial.run.folder / Forest.file_name).stat().st_size if trial.job.needs_forest else 0
    return Entry(
        name, trial.job.recipe.model, metrics, state.rows_per_s, state.parameters, 4 * state.parameters + trees
    )


def _warnings(trials: dict[str, Trial], ranks: Ranks) -> list[str]:
    runs, rows = {name: trial.run for name, trial in trials.items()}, next(iter(trials.values())).rows
    warnings, groups = [], [run.schema.source.group for run in runs.values()]
    if len(set(groups)) > 1:
        warnings.append(f"the runs' data differ in --group: all are grouped by {next(filter(None, groups))} here")
    warnings += period_warnings(runs, rows, ranks)
    if isinstance(rows, RawRows):
        return warnings
    if rows == "train":
        warnings.append("the runs have learnt from these very rows, so their figures are too good")
    leaks = {name: audit.verdict for name, run in runs.items() if (audit := run.audit) and audit.findings}
    for verdict in dict.fromkeys(leaks.values()):
        names = ", ".join(name for name in leaks if leaks[name] == verdict)
        warnings.append(f"the audit found {verdict}, so the figures of {names} may be too good")
    return warnings
