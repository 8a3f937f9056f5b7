"""Applying a retrieval run to users."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate

if TYPE_CHECKING:
    from rec_dist.serving.recommending import Recommendation


def recommend(
    run: PathLike,
    *,
    history: Sequence[str | int] | None = None,
    user: str | int | None = None,
    users: Sequence[str | int] | PathLike | None = None,
    top: int = 10,
    exclude_seen: bool = False,
    explain: bool = False,
    diversity: float | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    report: Report = silent,
) -> list[Recommendation]:
    """The `top` items for a history (oldest first), a known user, or several: a list, or a file with one to a line.

    Users' histories are read from the prepared folder; `data` names it if it has moved. With `explain`, a KGAT
    run adds the `paths` of highest attention from the user to each item.
    """
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.serving import graph_recommending, recommending, scoring

    opened = Run.open(locate(run))
    if not opened.schema.for_retrieval:
        raise UserError(
            f"{run} is a run of {opened.file.recipe.model}, which scores given rows: use `rec-dist predict`"
        )
    if sum(given is not None for given in (history, user, users)) != 1 or top < 1:
        raise UserError("give one of --history, --user and --users, and a --top of 1 or more")
    if explain and opened.file.recipe.model != "kgat":
        raise UserError(f"--explain follows KGAT's attention, and {run} is a run of {opened.file.recipe.model}")
    if history is not None:
        if opened.schema.graph:
            raise UserError(f"{run} knows users by their place in the graph, not by a history: give --user or --users")
        if data is not None:
            raise UserError("--data has no effect with --history: it tells where users' histories are")
        items = history.split(",") if isinstance(history, str) else history
        folder, queries = opened.folder, [recommending.query_of_history(opened, [str(item) for item in items])]
    else:
        if isinstance(users, PathLike):
            users = recommending.read_users(locate(users))
        given = [user] if users is None else users
        folder, names = opened.find_data(locate(data) if data else None), [str(name) for name in given]
        queries = [] if opened.schema.graph else recommending.queries_of_users(opened, folder, names)
    job = scoring.scoring_job(opened, folder, 1, device, diversity=diversity)
    if opened.schema.graph:
        return launch(
            partial(graph_recommending.recommend, opened, job, names, top, exclude_seen, explain), job, report
        )
    return launch(partial(recommending.recommend, opened, job, queries, top, exclude_seen), job, report)
