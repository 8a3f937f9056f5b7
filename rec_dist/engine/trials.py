"""Small training runs on all workers, each of which must end where one CPU process with local tables ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Progress, Report, silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.records import Record
from rec_dist.core.schema import Schema
from rec_dist.data.workloads import write_planted_clicks
from rec_dist.engine import loop
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.job import Job
from rec_dist.engine.learner import Learner
from rec_dist.engine.settings import Recipe
from rec_dist.engine.together import on_first

Values = dict[str, Any]

_ROWS = 4096
_AUC_TOLERANCE, _LEAST_AUC = 0.002, 0.7
_COMMON: Values = {
    "dim": 15,  # with its weight, a row is four blocks of columns
    "hidden": [16, 8],
    "init_std": 0.1,
    "batch_size": 128,
    "precision": "fp32",
    "table_learning_rate": 0.1,
    "table_accumulator": 1,
    "validations_per_epoch": 1,
}
_ONE_SGD_STEP: Values = {"optimizer": "sgd", "learning_rate": 0.5, "table_optimizer": "sgd", "table_learning_rate": 2}
_SHARDINGS = ("table_wise", "column_wise", "row_wise", "table_row_wise", "data_parallel")
_ALONE: Values = {"backend": "local", "device": "cpu"}  # a stint with these is the first rank's only


class Outcome(Record):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass(frozen=True)
class Trial:
    name: str
    stints: Sequence[Values]  # how each part of the run holds its tables; each resumes the one before
    settings: Values = field(default_factory=dict)
    model: str = "deepfm"
    steps: int = 3  # of each stint
    tolerance: float | None = 1e-5  # of every weight and optimizer state; None to compare the validation AUC
    rounds: bool = False  # whether the weights must differ a little, as proof that the option took effect


def _trials() -> Iterator[Trial]:
    planned: Values = {"backend": "sharded"}
    by_tables, by_rows, by_columns = ({"sharding": name} for name in ("table_wise", "row_wise", "column_wise"))
    for model in ("deepfm", "din"):
        yield Trial(f"worker count: one step of {model}", [planned], _ONE_SGD_STEP, model, steps=1)
        yield Trial(f"worker count: a whole run of {model}", [planned], model=model, steps=48, tolerance=None)
    yield Trial("precision=bf16", [planned | {"precision": "bf16"}], steps=48, tolerance=None)
    yield Trial("backend=local", [{"backend": "local"}])
    for sharding in _SHARDINGS:
        yield Trial(f"sharding={sharding}", [{"sharding": sharding}])
    yield Trial("table_optimizer=rowwise_adagrad", [by_tables, by_rows], {"table_optimizer": "rowwise_adagrad"})
    adam = {"table_optimizer": "adam", "table_learning_rate": 0.01}
    yield Trial("table_optimizer=adam", [by_tables, by_rows], adam, tolerance=1e-4)
    for name, value in [("table_precision", "fp16"), ("exchange_precision", "fp16"), ("exchange_precision", "bf16")]:
        stints = [by_tables | {name: value}, by_rows | {name: value}]
        yield Trial(f"{name}={value}", stints, _ONE_SGD_STEP, steps=1, tolerance=2e-3, rounds=True)
    cached = {"table_memory": "host", "cache_share": 0.05}
    yield Trial("table_memory=host", [by_tables | cached, by_rows | cached, by_tables])
    yield Trial("resume on other workers and shardings", [_ALONE, by_rows, by_columns, _ALONE])


@dataclass(frozen=True)
class Prepared:
    trial: Trial
    jobs: list[Job]
    reference: Job


def prepare_trials(folder: Path, device: str, workers: int, hardware: Hardware) -> list[Prepared | Outcome]:
    """Write the data. A trial that this hardware cannot run comes back as its outcome."""
    write_planted_clicks(folder, _ROWS)
    schema = Schema.load(folder)

    def job(trial: Trial, stint: Values, stints_done: int) -> Job:
        values = _COMMON | trial.settings | {"device": device, "max_steps": stints_done * trial.steps} | stint
        return Job.resolve(
            folder, schema, Recipe.parse(trial.model, values), 1 if stint == _ALONE else workers, hardware
        )

    def prepared(trial: Trial) -> Prepared | Outcome:
        if reason := _obstacle(trial, device, workers, hardware):
            return Outcome(name=trial.name, status="skipped", detail=reason)
        jobs = [job(trial, stint, number) for number, stint in enumerate(trial.stints, 1)]
        return Prepared(trial, jobs, job(trial, _ALONE, len(jobs)))

    return [prepared(trial) for trial in _trials()]


def _obstacle(trial: Trial, device: str, workers: int, hardware: Hardware) -> str | None:
    settings = (trial.settings | trial.stints[0]).items()
    for_gpus = {("sharding", "table_row_wise"), ("table_optimizer", "adam"), ("table_memory", "host")}
    if device == "cpu" and for_gpus & settings:
        return "TorchRec has it only on GPUs"
    if ("precision", "bf16") in settings and not (hardware.gpu_bf16 if device == "cuda" else hardware.cpu_bf16):
        return "this hardware has no bf16"
    if workers == 1 and trial.name.startswith(("worker count", "exchange_precision")):
        return "it needs two workers or more"
    return None


def run_trials(trials: Sequence[Prepared], folder: Path, ranks: Ranks, report: Report) -> None:
    """Each outcome is written as soon as it is known, for `read_outcomes`: a later trial may bring the workers down."""
    for number, prepared in enumerate(trials):
        report(Progress("checking", number, len(trials), prepared.trial.name))
        _run_trial(prepared, folder / str(number), ranks)


def read_outcomes(folder: Path, count: int) -> list[Outcome]:
    files = [folder / str(number) / "outcome.json" for number in range(count)]
    return [Outcome.model_validate_json(file.read_text()) for file in files if file.exists()]


def _run_trial(prepared: Prepared, folder: Path, ranks: Ranks) -> None:
    run = folder / "run"
    on_first(ranks, lambda: run.mkdir(parents=True))
    for stint, job in zip(prepared.trial.stints, prepared.jobs, strict=True):
        if stint != _ALONE or ranks.is_first:
            result = loop.train(job, run, Ranks() if stint == _ALONE else ranks, silent)
        ranks.barrier()
    if ranks.is_first:
        passed, detail = _verdict(prepared, folder, result)
        outcome = Outcome(name=prepared.trial.name, status="passed" if passed else "failed", detail=detail)
        (folder / "outcome.json").write_text(outcome.model_dump_json())


def _verdict(prepared: Prepared, folder: Path, result: loop.TrainResult) -> tuple[bool, str]:
    trial, job = prepared.trial, prepared.reference
    (folder / "reference").mkdir()
    reference = loop.train(job, folder / "reference", Ranks(), silent)
    if trial.tolerance is None:
        auc, expected_auc = (
            outcome.validation.as_dict()["auc"] for outcome in (result, reference) if outcome.validation
        )
        passed = abs(auc - expected_auc) <= _AUC_TOLERANCE and auc >= _LEAST_AUC
        return passed, f"AUC {auc:.4f}, and {expected_auc:.4f} in one process"
    found, expected = (_numbers(job, folder / name, reference.steps) for name in ("run", "reference"))
    gaps = {name: float((found[name] - expected[name]).abs().max()) for name in expected}
    worst = max(gaps, key=lambda name: gaps[name])
    if not gaps[worst] <= trial.tolerance:
        return False, f"{worst} is {gaps[worst]:.1e} from one process's, and may be {trial.tolerance:.0e}"
    if trial.rounds and gaps[worst] < 1e-6:
        return False, "it had no effect"
    return True, f"within {gaps[worst]:.0e} of one process"


def _numbers(job: Job, run: Path, step: int) -> dict[str, Tensor]:
    """All weights and table optimizer state in a checkpoint, loaded into local tables."""
    learner = Learner(job, Ranks())
    load_checkpoint(run, step, learner.network, learner.optimizers)
    numbers: dict[str, Tensor] = learner.network.task.state_dict()
    for shard in learner.network.embeddings.shards():
        numbers |= {f"the {part} of table {shard.table}": tensor for part, tensor in shard.parts.items()}
    return numbers
