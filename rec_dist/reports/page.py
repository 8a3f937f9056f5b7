"""One HTML page that needs nothing else: no script, no font and no request."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jinja2

from rec_dist.core.findings import Audit
from rec_dist.core.printing import printable, size_text
from rec_dist.engine.checkpoints import TrainingState
from rec_dist.engine.logs import Entry as LogEntry
from rec_dist.engine.logs import read_log
from rec_dist.engine.runs import Run
from rec_dist.metrics.binary import BinaryMetrics
from rec_dist.metrics.figures import title
from rec_dist.metrics.ranking import ListFigures, RankingMetrics
from rec_dist.reports import tables
from rec_dist.reports.charts import Axis, Chart, Point, Series, thinned
from rec_dist.reports.comparing import Comparison, Entry

_COLOURS = 11  # in page.css


@dataclass(frozen=True)
class RunView:
    entry: Entry
    run: Run
    colour: int

    @property
    def name(self) -> str:
        return self.entry.run

    @property
    def metrics(self) -> Any:
        return self.entry.metrics

    @cached_property
    def state(self) -> TrainingState:
        return self.run.state

    @cached_property
    def logs(self) -> dict[str, list[LogEntry]]:
        return {kind: read_log(self.run.folder, kind, self.state.step) for kind in ("train", "valid")}

    def training(self, name: str) -> Sequence[Point]:
        return thinned([Point(entry["epoch"], entry[name]) for entry in self.logs["train"] if name in entry])

    def validation(self, name: str) -> list[Point]:
        entries = [entry for entry in self.logs["valid"] if entry.get(name) is not None]
        return [Point(entry["epoch"], entry[name], kept=entry["step"] == self.state.best_step) for entry in entries]


class SliceTable(NamedTuple):
    column: str
    parts: list[tuple[str, list[tuple[RunView, BinaryMetrics]]]]  # by value
    axis: Axis  # of AUC
    note: str


@dataclass(frozen=True)
class Section:
    """The runs that were judged on one set of rows."""

    comparison: Comparison
    views: list[RunView]

    @property
    def clicks(self) -> bool:
        return isinstance(self.comparison.lead, BinaryMetrics)

    @property
    def baselines(self) -> dict[str, ListFigures]:
        rankings = [view.metrics for view in self.views if isinstance(view.metrics, RankingMetrics)]
        return {name: own for metrics in reversed(rankings) for name, own in metrics.baselines.items()}

    def quality_charts(self) -> list[Chart]:
        if not self.clicks:
            return [self._by_cutoff(name) for name in ("recall", "ndcg")]
        roc = self._series(lambda view: [Point(*point) for point in view.metrics.roc])
        deciles = self._series(lambda view: [Point(part.predicted, part.observed) for part in view.metrics.deciles])
        return [
            Chart("ROC curve", "false positive rate", "true positive rate", roc, diagonal=True),
            Chart("Calibration by decile", "predicted click rate", "observed click rate", deciles, True, True),
        ]

    def learning_charts(self) -> list[Chart]:
        charts = [Chart("Training loss", "epoch", "loss", self._series(lambda view: view.training("loss")))]
        validated = [view.state.history[-1].metrics for view in self.views if view.state.history]
        for name in dict.fromkeys(name for metrics in validated for name in metrics.headline):
            series = [Series(view.name, view.colour, view.validation(name)) for view in self.views]
            charts.append(Chart(f"Validation {title(name)}", "epoch", title(name), series, dots=True))
        return charts

    def speed_chart(self) -> Chart:
        series = self._series(lambda view: view.training("rows_per_s"))
        return Chart("Training speed", "epoch", "rows/s", series, from_zero=True)

    def slice_tables(self) -> Iterable[SliceTable]:
        by_column: dict[str, dict[str, list[tuple[RunView, BinaryMetrics]]]] = {}
        for view in self.views if self.clicks else []:
            for column, slices in view.metrics.slices.items():
                for value, metrics in slices:
                    by_column.setdefault(column, {}).setdefault(value, []).append((view, metrics))
        for column, by_value in by_column.items():
            parts = list(by_value.items())[: tables.SHOWN_SLICES]
            shown = [metrics for _, runs in parts for _, metrics in runs]
            ends = [
                end for metrics in shown for end in (metrics.auc, *(metrics.intervals["auc"] or ())) if end is not None
            ]
            yield SliceTable(column, parts, Axis.over(ends), tables.slices_note(len(by_value)))

    def audits(self) -> list[tuple[Audit | None, list[RunView]]]:
        """Each with the runs that share it."""
        audits = [view.run.audit for view in self.views]
        distinct = [audit for at, audit in enumerate(audits) if audit not in audits[:at]]
        return [
            (audit, [view for view, own in zip(self.views, audits, strict=True) if own == audit]) for audit in distinct
        ]

    def settings(self) -> tuple[dict[str, list[str]], dict[str, str]]:
        """Those that differ, with each run's value if its model has the setting, and those that all share."""
        values = [{"model": view.entry.model} | view.run.file.recipe.values for view in self.views]
        names = dict.fromkeys(name for own in values for name in own)
        texts = {name: [_setting_text(own[name]) if name in own else "" for own in values] for name in names}
        shared = {name: row[0] for name, row in texts.items() if len(set(row)) == 1}
        return {name: row for name, row in texts.items() if name not in shared}, shared

    def _series(self, points: Callable[[RunView], Sequence[Point]]) -> list[Series]:
        return [Series(view.name, view.colour, points(view)) for view in self.views]

    def _by_cutoff(self, metric: str) -> Chart:
        names = {
            int(name.partition("@")[2]): name for name in self.comparison.lead.values if name.startswith(f"{metric}@")
        }

        def points(figures: ListFigures) -> list[Point]:
            return [Point(at, figures[name], figures.intervals[name]) for at, name in names.items()]

        series = self._series(lambda view: points(view.metrics))
        series += [Series(baseline, baseline, points(figures)) for baseline, figures in self.baselines.items()]
        return Chart(f"{metric}@K by list length", "K", metric, series, dots=True, from_zero=True)


def page(comparisons: Sequence[Comparison], runs: dict[str, Run]) -> str:
    entries = [entry for comparison in comparisons for entry in comparison.entries]
    views = {entry.run: RunView(entry, runs[entry.run], at % _COLOURS) for at, entry in enumerate(entries)}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters |= {"title": title, "size": size_text, "speed": tables.speed_text, "count": "{:,}".format}
    sections = [Section(one, [views[entry.run] for entry in one.entries]) for one in comparisons]
    return templates.get_template("page.html").render(sections=sections, names=list(views), test_note=tables.test_note)


def _setting_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
