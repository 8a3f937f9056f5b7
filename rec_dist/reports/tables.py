"""Results as cells of text, for a terminal and for the page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rec_dist.core.printing import size_text
from rec_dist.metrics import Metrics
from rec_dist.metrics.binary import BinaryMetrics
from rec_dist.metrics.figures import title

if TYPE_CHECKING:  # evaluate need not wait for SciPy
    from rec_dist.reports.comparing import Comparison

SHOWN_SLICES = 50
TEST_NOTE = (
    "Brackets hold 95% intervals. Under each figure is its difference from the best, by a paired test on the same "
    "{unit}: worse beyond noise, or within noise."
)


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def metrics_tables(metrics: Metrics) -> list[Table]:
    baselines = {} if isinstance(metrics, BinaryMetrics) else metrics.baselines
    rows = [
        [
            title(name),
            metrics.value_text(name),
            metrics.interval_text(name),
            *(b.text(name) for b in baselines.values()),
        ]
        for name in metrics.values
    ]
    figures = Table(["", "model", "95% interval", *baselines], rows)
    if not isinstance(metrics, BinaryMetrics):
        return [figures]
    deciles = [[str(d.number), f"{d.share:.1%}", f"{d.predicted:.4f}", f"{d.observed:.4f}"] for d in metrics.deciles]
    slices = [_slices_table(column, parts) for column, parts in metrics.slices.items()]
    return [figures, Table(["decile", "share", "predicted", "observed"], deciles), *slices]


def comparison_table(comparison: Comparison) -> Table:
    headline, rows = comparison.lead.headline, []
    for entry in comparison.entries:
        costs = [speed_text(entry.rows_per_s), f"{entry.parameters:,}", size_text(entry.bytes)]
        name = entry.run if entry.run == entry.model else f"{entry.run} ({entry.model})"
        rows.append([name, *map(entry.metrics.text, headline), *costs])
        rows.append(["", *(comparison.standing(entry, metric) for metric in headline), "", "", ""])
    return Table(["run", *map(title, headline), "rows/s", "parameters", "size"], rows, test_note(comparison))


def test_note(comparison: Comparison) -> str:
    lead = comparison.lead
    return TEST_NOTE.format(
        unit="users" if not isinstance(lead, BinaryMetrics) else "groups" if lead.groups else "rows"
    )


def speed_text(rows_per_s: float | None) -> str:
    return "" if rows_per_s is None else f"{rows_per_s:,.0f}"


def slices_note(count: int) -> str:
    return f"The first {SHOWN_SLICES} of {count:,} slices; --json gives all." if count > SHOWN_SLICES else ""


def _slices_table(column: str, parts: Sequence[tuple[str, BinaryMetrics]]) -> Table:
    others = [name for name in parts[0][1].values if name not in ("auc", "gauc_equal")]
    rows = [
        [value, f"{part.rows:,}", part.text("auc"), *map(part.value_text, others)]
        for value, part in parts[:SHOWN_SLICES]
    ]
    return Table([column, "rows", title("auc"), *map(title, others)], rows, slices_note(len(parts)))
