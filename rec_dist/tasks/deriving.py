"""From a model's settings to its transform, which knows nothing of models or torch."""

import torch

from rec_dist.models.base import ModelSettings
from rec_dist.models.behaviour import BehaviourSettings
from rec_dist.models.gbdt_lr import GbdtLrSettings
from rec_dist.models.poly2 import Poly2Settings
from rec_dist.tasks.base import Problem, TaskSettings
from rec_dist.transforms import Derivation, transform_for
from rec_dist.transforms.base import Transform
from rec_dist.transforms.leaves import Leaves


def derivation_of(model: ModelSettings, task: TaskSettings) -> Derivation:
    return Derivation(
        pooling=task.pooling,
        max_history=task.max_history,
        negatives=isinstance(model, BehaviourSettings) and model.samples_negatives,
        pair_buckets=model.pair_buckets if isinstance(model, Poly2Settings) else None,
        leaves=Leaves.model_validate(model, from_attributes=True) if isinstance(model, GbdtLrSettings) else None,
    )


def transform_of(problem: Problem) -> Transform:
    """It takes as many threads as torch."""
    derivation, threads = derivation_of(problem.model_settings, problem.settings), torch.get_num_threads
    if derivation.pair_buckets:
        from rec_dist.core.simd import use_torch_threads as threads  # the other models need no numba on a GPU machine
    return transform_for(problem.schema, derivation, problem.folder, problem.forest, threads)
