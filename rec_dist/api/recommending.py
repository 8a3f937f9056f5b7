"""Applying a retrieval model to users."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rec_dist.api.loading import load
from rec_dist.api.paths import PathLike
from rec_dist.core.inputs import Ids
from rec_dist.core.progress import Report, silent

if TYPE_CHECKING:
    from rec_dist.serving.recommending import Recommendation


def recommend(
    run: PathLike,
    *,
    history: Ids | str | None = None,
    user: str | int | None = None,
    users: Ids | PathLike | None = None,
    top: int = 10,
    exclude_seen: bool = False,
    explain: bool = False,
    diversity: float | None = None,
    device: str = "auto",
    report: Report = silent,
) -> list[Recommendation]:
    """The `top` items of a run or an export, as `load(run).recommend` gives them. To ask often, `load` it once."""
    return load(run, device=device).recommend(
        history=history,
        user=user,
        users=users,
        top=top,
        exclude_seen=exclude_seen,
        explain=explain,
        diversity=diversity,
        report=report,
    )
