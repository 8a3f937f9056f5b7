"""A run's best checkpoint, applied to prepared or raw rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.storage import Location
from rec_dist.data.shards import Columns
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.network import SCORING_BATCH_SIZE, Network
from rec_dist.engine.runs import Run
from rec_dist.engine.settings import Recipe
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.encoding import Encoder
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import Parser
from rec_dist.serving.score_files import score_writer


def scoring_job(run: Run, data: Location, workers: int | None, device: str, **changes: Any) -> Job:
    """A job for the machine at hand, whichever one the run was trained on."""
    given = {name: value for name, value in changes.items() if value is not None}
    recipe = Recipe.parse(run.file.recipe.model, run.file.recipe.portable_values | {"device": device} | given)
    return run.with_forest(Job.resolve(data, run.schema, recipe, workers))


@torch.no_grad()
def predict(
    run: Run, job: Job, raw: RawFiles, out: Path, suffix: str, keep: Sequence[str], ranks: Ranks, report: Report
) -> int:
    """Write each raw row's click probability, in order, and return the number of rows."""
    network = best_network(run, job, ranks)
    network.task.eval()
    count = 0
    with score_writer(out, suffix) as write:
        for block, batches in encoded_blocks(run, raw, False, report, keep):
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


def token_column(column: str) -> str:
    return f"__tokens__{column}"


def encoded_blocks(
    run: Run, raw: RawFiles, labelled: bool, report: Report, keep: Sequence[str] = (), tokens: Sequence[str] = ()
) -> Iterator[tuple[Block, list[Columns]]]:
    """Each block with its batches, which also hold the raw values of the columns `tokens`."""
    if run.schema.for_retrieval:
        raise UserError(f"{run.folder} ranks the catalogue, and scores no raw rows: use `rec-dist recommend`")
    parser = Parser(run.schema.source, run.schema.fields, labelled, id_columns=tokens)
    encode = Encoder(run.folder, run.schema.fields)
    done, total = 0, raw.stored_bytes
    for block in parser.blocks(raw, keep):
        rows = parser.parse(block)
        columns = encode(rows.features) | rows.targets
        columns |= {token_column(name): rows.ids[name].to_numpy(zero_copy_only=False) for name in tokens}
        starts = range(0, len(rows), SCORING_BATCH_SIZE)
        yield block, [{name: column[at : at + SCORING_BATCH_SIZE] for name, column in columns.items()} for at in starts]
        done += block.stored_bytes
        report(Progress("scoring", done, total))
