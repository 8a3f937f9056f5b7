"""What smaller tables cost in quality."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.storage import Location
from rec_dist.data.shards import check_shards
from rec_dist.engine.network import Network
from rec_dist.engine.runs import Run
from rec_dist.exporting.tables import WholeTables, rounded
from rec_dist.exports.manifest import Precision
from rec_dist.metrics import validation_metrics
from rec_dist.metrics.figures import Origin, title
from rec_dist.metrics.ranking import RankingMetrics


@dataclass(frozen=True)
class Change:
    metric: str  # auc, or the recall that training watched
    origin: Origin
    before: float
    after: float

    @property
    def difference(self) -> float:
        return self.after - self.before

    def __str__(self) -> str:
        values = f"{self.before:.6f} in fp32, {self.after:.6f} as exported"
        return f"{title(self.metric)} changes by {self.difference:+.6f} on {self.origin}: {values}"

    def as_dict(self) -> dict[str, Any]:
        values = {"before": self.before, "after": self.after, "difference": self.difference}
        return {"metric": self.metric, **self.origin.as_dict(), **values}


def held_out_rows(run: Run, named: Location | None, report: Report) -> tuple[Location, str] | None:
    """A folder and its split to measure on, if there is one."""
    splits = [split for split in ("test", "valid") if run.schema.splits[split].rows]
    if not splits:
        report(Message("warning: the change in quality is not measured, as the run's data has no held-out rows"))
        return None
    if run.schema.for_retrieval and not named:  # such a run keeps its users' histories
        return run.folder, splits[0]
    try:
        folder = run.find_data(named)
    except UserError as error:
        if named:
            raise
        report(Message(f"warning: the change in AUC is not measured, as {error}"))
        return None
    check_shards(folder, run.schema, splits[:1])
    return folder, splits[0]


def round_network(network: Network, precision: Precision, split: str | None, report: Report) -> Change | None:
    """Make it score as its export does, and measure the change on a `split`."""
    if not split:
        _round(network, precision)
        return None
    report(Progress("measuring the rounding", 0, 2))
    metric, before = _quality(network, split)
    _round(network, precision)
    report(Progress("measuring the rounding", 1, 2))
    _, after = _quality(network, split)
    report(Progress("measuring the rounding", 2, 2))
    if before is None or after is None:
        report(Message(f"warning: the change in AUC is not measured, as the {split} rows all have one label"))
        return None
    return Change(metric, Origin.of(network.job.schema, split), before, after)


def _round(network: Network, precision: Precision) -> None:
    def round_output(module: object, inputs: object, vectors: Tensor) -> Tensor:
        return torch.from_numpy(rounded(vectors.numpy(), precision))

    if network.job.schema.graph:  # its export holds the final vectors
        network.task.get_submodule("model").register_forward_hook(round_output)
    else:
        WholeTables.of(network.embeddings).round(precision)


def _quality(network: Network, split: str) -> tuple[str, float | None]:
    metrics = validation_metrics(network.outcomes(network.held_out(split)), network.ranks)
    name = metrics.watched if isinstance(metrics, RankingMetrics) else "auc"
    return name, metrics[name]
