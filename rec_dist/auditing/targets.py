"""Does one field all but give the label away?

Each value's click rate is learnt from training rows and judged on held-out ones, so a unique id is no alarm.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rec_dist.auditing.stored import StoredLog
from rec_dist.core.findings import MAX_EXAMPLES, Finding, Note
from rec_dist.core.schema import LABEL, MISSING_ID, Field
from rec_dist.data.entries import Entries, entries_of
from rec_dist.preparation.cells import Floats

LEAST_ROWS = 10  # of each label, or chance could reach the AUC below
_TELLING_AUC = 0.95
_RANGES = 64
_MOST_CODES = 1 << 20

Ints = NDArray[np.integer]


class _View(NamedTuple):
    """One thing that a field says of each row of the two samples, as a code."""

    training: Ints
    held_out: Ints
    describe: Callable[[int], str]


def check_targets(log: StoredLog) -> Iterator[Finding | Note]:
    labels, clicked = log.training_sample[LABEL].astype(np.float64), log.held_out_sample[LABEL] > 0
    if min(clicked.sum(), (~clicked).sum()) < LEAST_ROWS:
        summary = f"fewer than {LEAST_ROWS} held-out rows have one of the labels: too few to judge single fields by"
        yield Note(kind="unchecked", summary=summary)
        return
    for field in log.schema.fields:
        auc, view = max(((_auc(view, labels, clicked), view) for view in _views(log, field)), key=lambda pair: pair[0])
        if auc >= _TELLING_AUC:
            yield Finding(
                kind="target",
                field=field.name,
                count=len(clicked),
                summary=f"{field.name} alone scores an AUC of {auc:.3f} on {len(clicked):,} held-out rows",
                examples=_examples(view, clicked),
                remedy=f"if it is known only after the click, {leave_out(log, field)}",
            )


def leave_out(log: StoredLog, field: Field) -> str:
    by_flag = log.schema.source.format == "table"
    return f"prepare again with --ignore {field.raw_column}" if by_flag else "remove it from the input"


def _auc(view: _View, labels: Floats, clicked: NDArray[np.bool_]) -> float:
    codes, size = view.training.astype(np.intp), view.held_out.max() + 1
    clicks, rows = (np.bincount(codes, weights, size).take(view.held_out) for weights in (labels, None))
    rates = ((clicks + labels.mean()) / (rows + 1)).astype(np.float32)
    positives, negatives = (np.sort(rates.compress(side)) for side in (clicked, ~clicked))
    distinct, counts = np.unique(positives, return_counts=True)
    below = np.searchsorted(negatives, distinct, "left") + np.searchsorted(negatives, distinct, "right")
    return float(counts @ below / (2 * len(positives) * len(negatives)))


def _examples(view: _View, clicked: NDArray[np.bool_]) -> tuple[str, ...]:
    """The commonest value of each label, and then the commonest of all."""
    rows, clicks = np.bincount(view.held_out), np.bincount(view.held_out, clicked).astype(np.int64)
    codes = dict.fromkeys([clicks.argmax(), (rows - clicks).argmax(), *np.argsort(-rows, kind="stable")[:MAX_EXAMPLES]])
    present = [int(code) for code in codes if rows[code]][:MAX_EXAMPLES]
    return tuple(f"{view.describe(code)}: {clicks[code]:,} clicks in {rows[code]:,} rows" for code in present)


def _views(log: StoredLog, field: Field) -> Iterator[_View]:
    samples, name = (log.training_sample, log.held_out_sample), field.name
    if not field.has_ids:
        yield _in_ranges(f"{name}, as transformed,", *(sample[name] for sample in samples))
        return
    training, held_out, ids = _renumbered(field, *(entries_of(field, sample) for sample in samples))

    def raw_value(code: int) -> str:
        return log.raw_value(field, ids[code])

    if not field.multi:
        yield _View(training.ids, held_out.ids, lambda code: f"{name}={raw_value(code)}")
    else:
        yield _View(training.lengths, held_out.lengths, lambda length: f"{name} with {length:,} entries")
        yield _View(_firsts(training), _firsts(held_out), lambda code: f"{name} starting with {raw_value(code)}")
        best = _most_telling(training, samples[0][LABEL])
        ranges = _in_ranges("", _amounts(training, best), _amounts(held_out, best))
        yield ranges._replace(describe=lambda code: f"{name} with {raw_value(best)}{ranges.describe(code)}")


def _renumbered(field: Field, training: Entries, held_out: Entries) -> tuple[Entries, Entries, Sequence[int]]:
    """With codes for ids, and each code's id, so that counts take the room of the samples and not of the table."""
    if field.size <= _MOST_CODES:
        return training, held_out, range(field.size)
    ids, codes = np.unique(np.concatenate([[MISSING_ID], training.ids, held_out.ids]), return_inverse=True)
    _, first, second = np.split(codes.astype(np.int32), [1, 1 + len(training.ids)])
    return training._replace(ids=first), held_out._replace(ids=second), ids.tolist()


def _in_ranges(name: str, *numbers: NDArray[Any]) -> _View:
    """Each edge has an odd code of its own, so that one common value stands apart from those around it."""
    edges = np.unique(np.quantile(numbers[0], np.linspace(0, 1, _RANGES), method="lower"))
    training, held_out = (np.searchsorted(edges, n, "left") + np.searchsorted(edges, n, "right") for n in numbers)
    bounds = [-np.inf, *edges, np.inf]

    def describe(code: int) -> str:
        low, high = bounds[code // 2 : code // 2 + 2]
        return f"{name} at {high:g}" if code % 2 else f"{name} between {low:g} and {high:g}"

    return _View(training, held_out, describe)


def _firsts(entries: Entries) -> Ints:
    firsts = np.append(entries.ids, 0)[np.cumsum(entries.lengths) - entries.lengths]
    return np.where(entries.lengths > 0, firsts, 0)


def _amounts(entries: Entries, wanted: int) -> NDArray[Any]:
    """How much of one id each row has."""
    return np.bincount(entries.rows, entries.scales * (entries.ids == wanted), len(entries.lengths))


def _most_telling(entries: Entries, labels: Ints) -> int:
    """The id whose amount correlates most with the label."""
    scales = entries.scales.astype(np.float64)
    weights = (scales * (labels - labels.mean())[entries.rows], scales, scales**2)
    covariances, sums, squares = (np.bincount(entries.ids, weight, 1) for weight in weights)
    return int((covariances**2 / np.maximum(squares - sums**2 / len(labels), 1e-9)).argmax())
