"""A distributed trainer for recommendation models."""

from rec_dist.api import (
    audit,
    bench,
    check,
    compare,
    demo,
    doctor,
    evaluate,
    export,
    load,
    plan,
    predict,
    prepare,
    recommend,
    report,
    train,
    trust,
)
from rec_dist.core.errors import UserError

__version__ = "0.1.0"
__all__ = [
    "UserError",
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
