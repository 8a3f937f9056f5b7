"""From raw files to prepared data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rec_dist.api.paths import PathLike, as_locations
from rec_dist.core.errors import UserError
from rec_dist.core.inputs import InMemory
from rec_dist.core.machine import heap_released, seldom_collecting
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate
from rec_dist.launchers.connection import cluster_for

if TYPE_CHECKING:
    from rec_dist.core.schema import Schema


@heap_released()
@seldom_collecting()
def prepare(
    kind: str,
    files: PathLike | InMemory | Sequence[PathLike | InMemory],
    out: PathLike,
    *,
    like: PathLike | None = None,
    extend: bool = False,
    workers: int | None = None,
    address: str | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> Schema:
    """Turn raw files, folders or globs into the prepared folder `out`.

    A pandas or Polars frame, or an Arrow table, may stand for any table: also for `valid`, `items` or `triples`.

    `kind` is table, criteo, avazu, libffm or libsvm for a click log, and amazon, interactions, sequences or comirec
    for users' histories. kgat adds a knowledge graph to those. Keyword `settings` override those in the YAML file
    `config`.

    With `like`, the rows get the ids and settings of that earlier prepared folder, and `extend` appends new ids.

    Several `workers`, or the Ray cluster at `address`, share the work on a click log, and give the same bytes.
    """
    from rec_dist.auditing import audit_data
    from rec_dist.core.settings import read_config
    from rec_dist.launchers.crews import crew_on_ray
    from rec_dist.preparation import pipeline
    from rec_dist.preparation.earlier import Earlier
    from rec_dist.preparation.frame_files import frame_files

    if not isinstance(kind, str):
        raise UserError('the format comes first, as in prepare("table", rows, "data")')
    if workers is not None and workers < 1:
        raise UserError(f"--workers {workers}: expected 1 or more")
    if extend and not like:
        raise UserError("--extend appends to the vocabularies of earlier data: name that with --like")
    earlier = Earlier.open(locate(like), extend) if like else None
    address, folder = cluster_for(address, workers), locate(out)
    hire = partial(crew_on_ray, workers, address, report) if address or (workers or 1) > 1 else None
    with frame_files(kind, folder if address else None, report) as frames:
        paths, values = as_locations(frames.of(files)), read_config(config) | frames.in_settings(settings)
        return pipeline.prepare(kind, paths, folder, values, earlier, overwrite, hire, audit_data, frames.report)
