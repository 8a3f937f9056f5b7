"""One function for each command. Each imports what it needs when called, so that `import rec_dist` is quick."""

from rec_dist.api.auditing import audit
from rec_dist.api.benchmarking import bench
from rec_dist.api.checking import check
from rec_dist.api.exporting import export
from rec_dist.api.loading import load
from rec_dist.api.planning import plan
from rec_dist.api.preparing import prepare
from rec_dist.api.recommending import recommend
from rec_dist.api.reporting import compare, report
from rec_dist.api.scoring import evaluate, predict
from rec_dist.api.training import train
from rec_dist.api.trusting import trust
from rec_dist.api.trying import demo, doctor

__all__ = [
    "audit",
    "bench",
    "check",
    "compare",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "load",
    "plan",
    "predict",
    "prepare",
    "recommend",
    "report",
    "train",
    "trust",
]
