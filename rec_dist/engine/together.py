"""Work that may fail on some ranks only, and after which all must take the same way."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.engine.tensor_files import DamageError, NotFiniteError

_FAILURES = (NotFiniteError, DamageError, UserError, OSError)


def together(ranks: Ranks, work: Callable[[], Any]) -> list[Any]:
    """Each rank's result, which must be fit for JSON. If any rank fails, all raise the first one's error."""
    try:
        own = {"result": work()}
    except _FAILURES as error:
        own = {"kind": [isinstance(error, kind) for kind in _FAILURES].index(True), "message": str(error)}
    lines = ranks.join_arrays(np.frombuffer(json.dumps(own).encode() + b"\n", np.uint8)).tobytes().splitlines()
    outcomes = [json.loads(line) for line in lines]
    for outcome in outcomes:
        if "kind" in outcome:
            raise _FAILURES[outcome["kind"]](outcome["message"])
    return [outcome["result"] for outcome in outcomes]


def on_first(ranks: Ranks, work: Callable[[], Any]) -> Any:
    """The first rank works while the others wait, and all learn the outcome."""
    return together(ranks, work if ranks.is_first else lambda: None)[0]
