"""The named workloads, which stand in for a user's data."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rec_dist.api.preparing import prepare

if TYPE_CHECKING:
    from rec_dist.data.workloads import Shape
    from rec_dist.engine.settings import Recipe


def recipe_for(workload: str | None, model: str | type, workers: int, settings: dict[str, Any]) -> Recipe:
    """With the workload's own vector width and batch size, if it has them and the settings name no others."""
    from rec_dist.data.workloads import TERABYTE, TERABYTE_DIM, TERABYTE_WORKER_BATCH
    from rec_dist.engine.settings import Recipe
    from rec_dist.own_models.choosing import chosen

    recipe = Recipe.parse(chosen(model), settings)
    if workload != TERABYTE:
        return recipe
    own = {"dim": TERABYTE_DIM, "batch_size": TERABYTE_WORKER_BATCH * max(1, workers)}
    return Recipe.parse(recipe.choice, {name: value for name, value in own.items() if name in recipe.values} | settings)


def generated(recipe: Recipe, workload: str | None, scratch: Path, shape: Shape | None = None) -> Path:
    from rec_dist.core.settings import refuse_unknown
    from rec_dist.data.workloads import AS_NAMED, Shape, write_workload
    from rec_dist.models.behaviour import BehaviourSettings
    from rec_dist.models.bpr_mf import GraphSettings
    from rec_dist.models.comirec import RetrievalSettings
    from rec_dist.preparation.graphs.synthetic import write_synthetic_graph

    shape = shape or AS_NAMED
    if isinstance(recipe.model_settings, GraphSettings):
        shape.refuse(list(Shape.model_fields), "amazon-book")
        refuse_unknown([workload or "amazon-book"], ["amazon-book"], "workload for a graph")
        write_synthetic_graph(scratch / "raw")
        prepare("kgat", scratch / "raw", scratch / "data")
        return scratch / "data"
    retrieves = isinstance(recipe.model_settings, RetrievalSettings)
    with_histories = retrieves or isinstance(recipe.model_settings, BehaviourSettings)
    write_workload(workload or ("amazon" if with_histories else "criteo"), scratch, retrieves, shape)
    return scratch
