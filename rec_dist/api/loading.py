"""Opening a trained model in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rec_dist.api.paths import PathLike
from rec_dist.core.storage import locate

if TYPE_CHECKING:
    from rec_dist.serving.loaded import LoadedModel


def load(path: PathLike, *, device: str = "auto") -> LoadedModel:
    """Open a run, at its best checkpoint, or an export, which needs neither torch nor Ray.

    The result has `predict` and `score` for raw rows, `recommend`, and `embeddings`.
    """
    from rec_dist.serving.loaded import LoadedModel

    return LoadedModel(locate(path), device)
