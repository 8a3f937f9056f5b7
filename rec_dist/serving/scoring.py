"""A run's best checkpoint, applied to prepared or raw rows."""

import gc
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.network import Network
from rec_dist.engine.runs import Run
from rec_dist.engine.settings import MACHINE_SETTINGS, Recipe
from rec_dist.engine.together import together
from rec_dist.preparation.blocks import Block
from rec_dist.serving.ordering import in_order_of_ranks
from rec_dist.serving.predictions import WrittenScores, probabilities
from rec_dist.serving.raw_rows import RawReader, RawRows
from rec_dist.serving.score_files import score_table, score_writer

SCORING_SETTINGS = MACHINE_SETTINGS - {"device", "precision", "restarts"}  # scoring is in fp32, and never restarts


def machine_settings(settings: dict[str, Any]) -> dict[str, Any]:
    refuse_unknown(settings, SCORING_SETTINGS, "setting for scoring")
    return settings


def scoring_job(
    run: Run, data: Location, workers: int | None, device: str, hardware: Hardware | None = None, **changes: Any
) -> Job:
    """A job for the machines at hand, whichever the run was trained on."""
    given = {name: value for name, value in changes.items() if value is not None}
    recipe = Recipe.parse(run.file.recipe.choice, run.file.recipe.portable_values | {"device": device} | given)
    # Nothing is updated, so the optimizer that trained the tables has no say in how they are sharded.
    frozen = recipe.train.model_copy(update={"table_optimizer": "sgd", "table_learning_rate": 1.0})
    recipe = recipe.model_copy(update={"train": frozen})
    return run.with_forest(Job.resolve(data, run.schema, recipe, workers, hardware))


@torch.no_grad()
def predict(
    run: Run, job: Job, raw: RawRows, out: Location, suffix: str, keep: Sequence[str], ranks: Ranks, report: Report
) -> WrittenScores:
    """Write each raw row's click probability, in order."""
    network = best_network(run, job, ranks)
    network.task.eval()
    count, reader = 0, RawReader(run, raw, ranks, labelled=False, keep=keep)
    with score_writer(out, suffix, report) as to_file, in_order_of_ranks(to_file, ranks) as write:

        def write_scores(block: Block | None, logits: Tensor) -> None:
            if block:
                scores = probabilities(logits.cpu().numpy(), block.place)
                write(score_table(block.kept(keep) if keep else {}, scores, suffix))

        for block, size, batches in reader.rounds(report):
            logits = torch.cat([network.task(batch, rows) for batch, _, rows in network.looked_up(batches)])
            together(ranks, partial(write_scores, block, logits[:size]))
            count += size
    return WrittenScores(int(sum(ranks.gather(count))), reader.unseen())


def best_network(run: Run, job: Job, ranks: Ranks) -> Network:
    if job.placement:
        gc.collect()  # TorchRec's modules refer to each other, so an earlier run's tables would still be held
    network = Network(job, ranks)
    load_checkpoint(run.folder, run.state.best_step, network)
    return network
