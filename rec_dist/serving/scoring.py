"""A run's best checkpoint, applied to prepared or raw rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.data.shards import Columns
from rec_dist.engine.baselines import BASELINE, baseline_of, beside
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.network import SCORING_BATCH_SIZE, Network
from rec_dist.engine.runs import Run
from rec_dist.engine.settings import Recipe
from rec_dist.metrics import Metrics
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.encoding import Encoder
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import Parser
from rec_dist.serving.score_files import score_writer


def scoring_job(run: Run, data: Path, workers: int | None, device: str, **changes: Any) -> Job:
    """A job for the machine at hand, whichever one the run was trained on."""
    given = {name: value for name, value in changes.items() if value is not None}
    recipe = Recipe.parse(run.file.recipe.model, run.file.recipe.portable_values | {"device": device} | given)
    return run.with_forest(Job.resolve(data, run.schema, recipe, workers))


def evaluate_split(run: Run, job: Job, split: str, ranks: Ranks, report: Report) -> Metrics:
    network = best_network(run, job, ranks)
    total = -(-job.schema.splits[split].rows // (SCORING_BATCH_SIZE * ranks.size))

    def batches() -> Iterator[Columns]:
        for done, columns in enumerate(network.held_out(split), 1):
            yield columns
            report(Progress("evaluating", done, total))

    metrics = network.evaluate(batches())
    if not (baseline := baseline_of(job)):
        return metrics
    network = best_network(replace(run, folder=run.folder / BASELINE), baseline, ranks)
    return beside(metrics, network.evaluate(batches()))


def evaluate_raw(run: Run, job: Job, raw: RawFiles, ranks: Ranks, report: Report) -> Metrics:
    blocks = _encoded_blocks(run, raw, True, (), report)
    return best_network(run, job, ranks).evaluate(batch for _, batches in blocks for batch in batches)


@torch.no_grad()
def predict(
    run: Run, job: Job, raw: RawFiles, out: Path, suffix: str, keep: Sequence[str], ranks: Ranks, report: Report
) -> int:
    """Write each raw row's click probability, in order, and return the number of rows."""
    network = best_network(run, job, ranks)
    network.task.eval()
    count = 0
    with score_writer(out, suffix) as write:
        for block, batches in _encoded_blocks(run, raw, False, keep, report):
            logits = torch.cat([network.task(batch, rows) for batch, _, rows in network.looked_up(batches)])
            if len(overflowed := logits.isnan().nonzero()):
                raise UserError(f"{block.place(int(overflowed[0]))}: its numbers are too large to score")
            write(block.kept(keep) if keep else {}, logits.double().sigmoid().cpu().numpy())
            count += len(logits)
    return count


def best_network(run: Run, job: Job, ranks: Ranks) -> Network:
    network = Network(job, ranks)
    load_checkpoint(run.folder, run.state.best_step, network)
    return network


def _encoded_blocks(
    run: Run, raw: RawFiles, labelled: bool, keep: Sequence[str], report: Report
) -> Iterator[tuple[Block, list[Columns]]]:
    if run.schema.for_retrieval:
        raise UserError(f"{run.folder} ranks the catalogue, and scores no raw rows: use `rec-dist recommend`")
    parser = Parser(run.schema.source, run.schema.fields, labelled)
    encode = Encoder(run.folder, run.schema.fields)
    done, total = 0, raw.stored_bytes
    for block in parser.blocks(raw, keep):
        rows = parser.parse(block)
        columns = encode(rows.features) | rows.targets
        starts = range(0, len(rows), SCORING_BATCH_SIZE)
        yield block, [{name: column[at : at + SCORING_BATCH_SIZE] for name, column in columns.items()} for at in starts]
        done += block.stored_bytes
        report(Progress("scoring", done, total))
