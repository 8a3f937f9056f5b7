"""One function for each command. Each imports what it needs when called, so that `import rec_dist` is quick."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import local_path, staged_file
from rec_dist.core.progress import Message, Report, silent

if TYPE_CHECKING:
    from rec_dist.core.schema import Schema
    from rec_dist.diagnosis import Diagnosis
    from rec_dist.engine.bench import BenchResult
    from rec_dist.engine.loop import TrainResult
    from rec_dist.engine.settings import Recipe
    from rec_dist.metrics import Metrics
    from rec_dist.serving.recommending import Recommendation

PathLike = str | Path
DEMO_ROWS = 200_000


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
    for users' histories. Keyword `settings` override those in the YAML file `config`.
    """
    from rec_dist.core.settings import read_config
    from rec_dist.preparation import pipeline

    return pipeline.prepare(kind, _paths(files), local_path(out), read_config(config) | settings, overwrite, report)


def train(
    data: PathLike,
    model: str,
    out: PathLike,
    *,
    workers: int | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = silent,
    **settings: Any,
) -> TrainResult:
    """Train `model` on prepared `data` into the run folder `out`. A resumed run keeps its settings unless given."""
    from rec_dist.core.schema import Schema
    from rec_dist.data.shards import check_shards
    from rec_dist.engine import loop
    from rec_dist.engine.job import Job
    from rec_dist.engine.runs import Run, new_run, resumed_run
    from rec_dist.launchers import launch

    if resume and overwrite:
        raise UserError("--resume goes on with a run and --overwrite discards it: choose one")
    data, out = Path(data), local_path(out).resolve()
    run = Run.open(out) if resume else None
    recipe = _recipe(model, run.settings_to_resume(model) if run else {}, config, settings)
    job = Job.resolve(data, Schema.load(data), recipe, workers)
    check_shards(data, job.schema, ["train", "valid"])
    with resumed_run(run, job) if run else new_run(out, job, overwrite, report) as job:
        report(Message(f"training {job}"))
        return launch(partial(loop.train, job, out), job, report)


def evaluate(
    run: PathLike,
    *,
    split: str | None = None,
    data: PathLike | None = None,
    workers: int | None = None,
    device: str = "auto",
    cutoffs: Sequence[int] | str | None = None,
    diversity: float | None = None,
    report: Report = silent,
) -> Metrics:
    """Exact metrics of a run's best checkpoint on a split (by default, test), or on labelled raw rows `data`.

    `data` may also be the prepared folder, if that has moved. `cutoffs` and `diversity` are for retrieval models.
    """
    from rec_dist.core.schema import SPLITS, Schema
    from rec_dist.core.settings import refuse_unknown
    from rec_dist.data.shards import check_shards
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.preparation.files import RawFiles
    from rec_dist.serving import scoring

    opened = Run.open(Path(run))
    if data is not None and not Path(data, Schema.file_name).exists():
        if split is not None or workers not in (None, 1):
            raise UserError("a raw file is evaluated whole, by one worker: leave out --split and --workers")
        job = scoring.scoring_job(opened, opened.folder, 1, device, cutoffs=cutoffs, diversity=diversity)
        return launch(partial(scoring.evaluate_raw, opened, job, RawFiles.find([Path(data)])), job, report)
    split = split or "test"
    refuse_unknown([split], SPLITS, "split")
    folder = opened.find_data(Path(data) if data else None)
    job = scoring.scoring_job(opened, folder, workers, device, cutoffs=cutoffs, diversity=diversity)
    if not job.schema.splits[split].rows:
        raise UserError(f"{folder} has no {split} rows")
    check_shards(folder, job.schema, [split])
    return launch(partial(scoring.evaluate_split, opened, job, split), job, report)


def predict(
    run: PathLike,
    raw: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    keep: Sequence[str] = (),
    device: str = "auto",
    overwrite: bool = False,
    report: Report = silent,
) -> int:
    """Write the click probability of each row of `raw` to a .csv or .parquet file, and return the row count."""
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.preparation.files import RawFiles
    from rec_dist.serving import scoring
    from rec_dist.serving.score_files import check_output

    files, out, keep = RawFiles.find(_paths(raw)), local_path(out), list(dict.fromkeys(keep))
    check_output(out, files.paths, keep)
    opened = Run.open(Path(run))
    job = scoring.scoring_job(opened, opened.folder, 1, device)
    with staged_file(out, overwrite) as staging:
        return launch(partial(scoring.predict, opened, job, files, staging, out.suffix, keep), job, report)


def recommend(
    run: PathLike,
    *,
    history: Sequence[str | int] | None = None,
    user: str | int | None = None,
    users: Sequence[str | int] | PathLike | None = None,
    top: int = 10,
    exclude_seen: bool = False,
    diversity: float | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    report: Report = silent,
) -> list[Recommendation]:
    """The `top` items for a history (oldest first), a known user, or several: a list, or a file with one to a line.

    Users' histories are read from the prepared folder; `data` names it if it has moved.
    """
    from rec_dist.engine.runs import Run
    from rec_dist.launchers import launch
    from rec_dist.serving import recommending, scoring

    opened = Run.open(Path(run))
    if not opened.schema.for_retrieval:
        raise UserError(
            f"{run} is a run of {opened.file.recipe.model}, which scores given rows: use `rec-dist predict`"
        )
    if sum(given is not None for given in (history, user, users)) != 1 or top < 1:
        raise UserError("give one of --history, --user and --users, and a --top of 1 or more")
    job = scoring.scoring_job(opened, opened.folder, 1, device, diversity=diversity)
    if history is not None:
        if data is not None:
            raise UserError("--data has no effect with --history: it tells where users' histories are")
        items = history.split(",") if isinstance(history, str) else history
        queries = [recommending.query_of_history(opened, [str(item) for item in items])]
    else:
        names = (
            recommending.read_users(Path(users)) if isinstance(users, PathLike) else [user] if users is None else users
        )
        folder = opened.find_data(Path(data) if data else None)
        queries = recommending.queries_of_users(opened, folder, [str(name) for name in names])
    return launch(partial(recommending.recommend, opened, job, queries, top, exclude_seen), job, report)


def bench(
    model: str,
    *,
    workload: str | None = None,
    data: PathLike | None = None,
    seconds: float = 10.0,
    workers: int | None = None,
    config: PathLike | None = None,
    report: Report = silent,
    **settings: Any,
) -> BenchResult:
    """Time training steps for about `seconds`, on prepared `data` or a generated workload."""
    from rec_dist.core.schema import Schema
    from rec_dist.data.shards import check_shards
    from rec_dist.data.workloads import write_workload
    from rec_dist.engine import bench as timing
    from rec_dist.engine.checks import refuse_idle
    from rec_dist.engine.job import Job
    from rec_dist.launchers import launch
    from rec_dist.models.behaviour import BehaviourSettings
    from rec_dist.models.comirec import RetrievalSettings

    if workload and data:
        raise UserError("--workload generates data and --data names some: choose one")
    recipe = _recipe(model, {}, config, settings)
    with TemporaryDirectory() as scratch:
        folder = Path(data or scratch)
        if not data:
            retrieves = isinstance(recipe.model_settings, RetrievalSettings)
            with_histories = retrieves or isinstance(recipe.model_settings, BehaviourSettings)
            write_workload(workload or ("amazon" if with_histories else "criteo"), folder, as_sequences=retrieves)
        job = Job.resolve(folder, Schema.load(folder), recipe, workers)
        check_shards(folder, job.schema, ["train"])
        refuse_idle(recipe, job.schema)
        job = job.fitted(report)
        report(Message(f"timing {job}"))
        return launch(partial(timing.bench, job, seconds), job, report)


def demo(*, model: str = "deepfm", workers: int | None = None, report: Report = silent) -> Metrics:
    """Generate, prepare, train and test on synthetic rows, in a temporary folder. By default, on two workers."""
    import torch

    from rec_dist.preparation.synthetic import write_synthetic_criteo

    workers = 2 if workers is None else workers
    device = "cuda" if torch.cuda.device_count() >= workers > 0 else "cpu"
    with TemporaryDirectory() as scratch:
        raw, data, run = (Path(scratch, name) for name in ("synthetic.txt", "data", "run"))
        report(Message(f"generating {DEMO_ROWS:,} synthetic rows in Criteo's format, with a planted signal"))
        write_synthetic_criteo(raw, DEMO_ROWS)
        prepare("criteo", raw, data, report=report)
        train(data, model, run, workers=workers, report=report, device=device, epochs=2)
        return evaluate(run, workers=1, report=report)


def doctor() -> Diagnosis:
    """What is installed, what does not fit together, and the commands that mend it."""
    from rec_dist.diagnosis import diagnose

    return diagnose()


def _paths(files: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(files)] if isinstance(files, PathLike) else [Path(file) for file in files]


def _recipe(model: str, stored: dict[str, Any], config: PathLike | None, settings: dict[str, Any]) -> Recipe:
    from rec_dist.core.settings import overlay, read_config
    from rec_dist.engine.settings import Recipe

    return Recipe.parse(model, overlay(overlay(stored, read_config(config)), settings))
