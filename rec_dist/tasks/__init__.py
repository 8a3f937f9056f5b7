"""What a kind of problem adds to the training loop: its samples, batches, losses and metrics."""

from typing import Any

from rec_dist.models.behaviour import BehaviourModel
from rec_dist.models.bpr_mf import GraphModel
from rec_dist.models.comirec import RetrievalModel
from rec_dist.models.kgat import KGAT
from rec_dist.tasks.base import Problem, Task


def task_for(problem: Problem) -> Task[Any]:
    """The tasks over sequences and graphs are imported here, as only they need numba on a GPU machine."""
    if issubclass(problem.model_type, GraphModel):
        from rec_dist.tasks.graph.bpr import BprTask
        from rec_dist.tasks.graph.kgat import KgatTask

        return (KgatTask if issubclass(problem.model_type, KGAT) else BprTask)(problem)
    if issubclass(problem.model_type, RetrievalModel):
        from rec_dist.tasks.retrieval import RetrievalTask

        return RetrievalTask(problem)
    if issubclass(problem.model_type, BehaviourModel):
        from rec_dist.tasks.behaviour import BehaviourTask

        return BehaviourTask(problem)
    from rec_dist.tasks.ctr import CtrTask

    return CtrTask(problem)
