"""The steps of an export."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast, get_args

import numpy as np
import torch

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import check_replaceable, staged_folder
from rec_dist.core.progress import Progress, Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import WEIGHT
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location, copy_file, files_under, is_inside, name_within
from rec_dist.data.scorers import Scorer
from rec_dist.data.scoring_files import SCORING_FILES, copy_for_scoring
from rec_dist.engine.network import Network
from rec_dist.engine.runs import Run
from rec_dist.exporting import tracing
from rec_dist.exporting.forward import Interests, Logits
from rec_dist.exporting.index import IndexResult
from rec_dist.exporting.probes import check_agreement, explaining_failures, probes
from rec_dist.exporting.retrieval import write_retrieval_files
from rec_dist.exporting.rounding import Change, held_out_rows, round_network
from rec_dist.exporting.tables import WholeTables
from rec_dist.exports.manifest import GRAPH, INDEX, VECTOR_FILES, WEIGHTS, Manifest, Precision, checksum
from rec_dist.exports.scorer import open_export
from rec_dist.exports.weights import FIRST_ORDER, Streamed, write_weights
from rec_dist.serving.scoring import best_network, scoring_job
from rec_dist.tasks.ctr import CtrTask
from rec_dist.tasks.deriving import derivation_of
from rec_dist.tasks.graph.bpr import BprTask
from rec_dist.tasks.retrieval import RetrievalTask
from rec_dist.transforms.leaves import Forest

_OWN_FILES = (GRAPH, WEIGHTS, INDEX, VECTOR_FILES.format("*"), Forest.file_name, *SCORING_FILES)


@dataclass(frozen=True)
class ExportResult:
    model: str
    tables: Precision
    bytes: int
    change: Change | None  # by smaller tables, if it could be measured
    index: IndexResult | None  # of a retrieval model

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"change": self.change.as_dict() if self.change else None}


@torch.no_grad()
def export(
    run: Run, out: Location, tables: str, data: Location | None, overwrite: bool, report: Report
) -> ExportResult:
    precision = _checked_precision(run, tables, data)
    if is_inside(out, run.folder):
        raise UserError(f"--out {out} lies in the run, which could then not be replaced: choose a folder beside it")
    check_replaceable(out, overwrite, Manifest.file_name, _OWN_FILES)
    source, split = (precision != "fp32" and held_out_rows(run, data, report)) or (run.folder, None)
    network = best_network(run, scoring_job(run, source, 1, "cpu", backend="local"), Ranks())
    network.task.eval()
    with _staged_on_disk(out) as folder:
        copy_for_scoring(run.folder, folder, run.schema, graph=False)
        limits = _write_model(folder, network, precision, report)
        change = None if precision == "fp32" else round_network(network, precision, split, report)
        with explaining_failures():
            scorer = open_export(folder)
            _check(scorer, network, limits)
        del network
        index = write_retrieval_files(folder, scorer, precision, report) if run.schema.for_retrieval else None
        return ExportResult(run.file.recipe.model, precision, sum(files_under(folder).values()), change, index)


def _checked_precision(run: Run, tables: str, data: Location | None) -> Precision:
    refuse_unknown([tables], get_args(Precision), "precision of --tables")
    recipe = run.file.recipe
    if tables == "int8" and not recipe.model_settings.vector_width(recipe.seen(run.schema)):
        raise UserError(f"--tables int8 rounds vectors, and {recipe.model} has one number for each id: use fp16")
    if tables == "fp32" and data:
        raise UserError("--data has no effect without --tables fp16 or int8, whose change in quality it measures")
    return cast(Precision, tables)


@contextmanager
def _staged_on_disk(out: Location) -> Iterator[Path]:
    """ONNX Runtime and FAISS know only local files."""
    with staged_folder(out, Manifest.file_name) as staging:
        if isinstance(staging, Path):
            yield staging
            return
        with TemporaryDirectory(prefix="rec-dist-") as scratch:
            yield Path(scratch)
            for file in files_under(Path(scratch)):
                copy_file(file, staging / name_within(file, Path(scratch)))


def _write_model(folder: Path, network: Network, precision: Precision, report: Report) -> set[int]:
    """Returns `Trace.limits`."""
    task, recipe, forward, limits = network.task, network.job.recipe, None, set[int]()
    report(Progress("exporting", 0, 2))
    if isinstance(task, BprTask):
        tables = WholeTables({name: own.numpy() for name, own in task.final_vectors(network.embeddings).items()}, {})
        write_weights(folder / WEIGHTS, tables.stored(precision))
    else:
        tables = WholeTables.of(network.embeddings)
        places, stored = tables.places, tables.stored(precision)
        forward = Logits(task, places) if isinstance(task, CtrTask) else Interests(cast(RetrievalTask, task), places)
        graph, limits = tracing.trace(forward, stored)
        report(Progress("exporting", 1, 2))
        unused = {FIRST_ORDER} - tracing.used_inputs(graph)
        write_weights(folder / WEIGHTS, {name: stored[name] for name in stored if name not in unused} | _dense(task))
        tracing.save_graph(graph, folder / GRAPH, stored)
    if network.job.forest:
        network.job.forest.save(folder)
    Manifest(
        model=recipe.model,
        precision=precision,
        tables=tables.places,
        inputs=forward.inputs if forward else None,
        derivation=derivation_of(recipe.model_settings, recipe.train).model_copy(update={"negatives": False}),
        diversity=getattr(recipe.model_settings, "diversity", 0.0),
        crc32={name: checksum(folder / name) for name in ((WEIGHTS, GRAPH) if forward else (WEIGHTS,))},
    ).save(folder)
    report(Progress("exporting", 2, 2))
    return limits


def _dense(task: torch.nn.Module) -> dict[str, Streamed]:
    """As the model names them. The graph has its own, folded for speed."""
    arrays = {name: tensor.numpy() for name, tensor in task.state_dict().items()}
    return {f"dense.{name}": Streamed(array.dtype, array.shape, [array]) for name, array in arrays.items()}


def _check(scorer: Scorer, network: Network, limits: set[int]) -> None:
    task, schema = network.task, scorer.schema
    for columns in () if schema.graph else probes(schema, network.job.recipe.train.max_history, limits):
        if isinstance(task, RetrievalTask):
            history = columns["history"]
            [(batch, _, rows)] = network.looked_up([{"history": history, WEIGHT: np.ones(len(history), np.float32)}])
            check_agreement(scorer.interests(history), task.interests(batch, rows).numpy())
        else:
            [(batch, _, rows)] = network.looked_up([columns])
            check_agreement(scorer.logits(columns), task(batch, rows).numpy())
