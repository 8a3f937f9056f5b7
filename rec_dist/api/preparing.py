"""From raw files to prepared data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rec_dist.api.paths import PathLike, as_locations
from rec_dist.core.progress import Report, silent
from rec_dist.core.storage import locate

if TYPE_CHECKING:
    from rec_dist.core.schema import Schema


def prepare(
    kind: str,
    files: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    config: PathLike | None = None,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> Schema:
    """Turn raw files, folders or globs into the prepared folder `out`.

    `kind` is table, criteo, avazu, libffm or libsvm for a click log, and amazon, interactions, sequences or comirec
    for users' histories. kgat adds a knowledge graph to those. Keyword `settings` override those in the YAML file
    `config`.
    """
    from rec_dist.auditing import audit_data
    from rec_dist.core.settings import read_config
    from rec_dist.preparation import pipeline

    values = read_config(config) | settings
    return pipeline.prepare(kind, as_locations(files), locate(out), values, overwrite, audit_data, report)
