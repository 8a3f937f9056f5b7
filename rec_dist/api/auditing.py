"""Looking for leakage in prepared data."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike

if TYPE_CHECKING:
    from rec_dist.core.findings import Audit


def audit(data: PathLike) -> Audit:
    """Look in prepared `data` for what makes held-out scores too good. The result's `findings` are the leaks."""
    from rec_dist.auditing import audit_data
    from rec_dist.core.schema import Schema

    return audit_data(Path(data), Schema.load(Path(data)))
