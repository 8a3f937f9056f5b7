"""BPR-MF beside KGAT: trained first in RUN/baseline, to be compared with and to start from."""

from dataclasses import replace

from rec_dist.core.errors import UserError
from rec_dist.engine.checkpoint_settings import CheckpointSettings
from rec_dist.engine.checks import refuse_idle
from rec_dist.engine.job import Job
from rec_dist.engine.settings import MACHINE_SETTINGS, Recipe
from rec_dist.metrics import Metrics
from rec_dist.metrics.ranking import ListFigures, RankingMetrics
from rec_dist.models.kgat import KgatSettings

BASELINE = "baseline"
_SHARED = {"seed", "dim", "init_std", "freeze", "cutoffs", *CheckpointSettings.model_fields, *MACHINE_SETTINGS} - {
    "precision"
}


def baseline_of(job: Job) -> Job | None:
    """Under its own settings, but for the shared ones. What a resumed run may change has no bearing on it."""
    settings = job.recipe.model_settings
    if not (isinstance(settings, KgatSettings) and settings.bpr_mf_epochs):
        return None
    shared = {name: job.recipe.values[name] for name in _SHARED} | {"epochs": settings.bpr_mf_epochs}
    if job.start and not job.start.baseline:
        shared["freeze"] = ()  # it has none of the parent's vectors to keep
    try:
        if taken := settings.bpr_mf.keys() & shared.keys():
            raise UserError(f"it takes {min(taken)} from KGAT's settings")
        recipe = Recipe.parse("bpr-mf", shared | settings.bpr_mf)
        refuse_idle(recipe, job.schema)
    except UserError as error:
        raise UserError(f"setting bpr_mf: {error}") from None
    baseline = Job.resolve(job.data, job.schema, recipe, job.workers, job.hardware)
    return replace(baseline, claim=job.claim, start=job.start and job.start.baseline, vectors=job.vectors)


def starts_from_baseline(job: Job) -> bool:
    return bool(job.recipe.values.get("start_from_bpr_mf")) and not job.start


def beside(metrics: Metrics, baseline: Metrics | None) -> Metrics:
    if isinstance(metrics, RankingMetrics) and isinstance(baseline, RankingMetrics):
        return replace(metrics, bpr_mf=ListFigures(baseline.rows, baseline.values, intervals=baseline.intervals))
    return metrics
