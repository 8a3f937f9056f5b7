import json
import signal
import sys
import textwrap
from collections.abc import Callable
from dataclasses import asdict
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import show_progress
from rec_dist.core.errors import UserError

app = typer.Typer(
    help="A distributed trainer for recommendation models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
prepare_app = typer.Typer(help="Turn raw files into Parquet shards, vocabularies and a schema.", no_args_is_help=True)
app.add_typer(prepare_app, name="prepare")

Run = Annotated[Path, Argument(help="A folder made by `train`.")]
Model = Annotated[str, Option(help="lr, fm, deepfm or xdeepfm.")]
Workers = Annotated[int | None, Option(help="Default: one per GPU, or 1. Several run on Ray Train.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; overrides --config.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@prepare_app.command()
def criteo(
    files: Annotated[list[Path], Argument(help="Kaggle or 1TB files, plain or .gz.")],
    out: Annotated[Path, Option(help="The folder to make.")],
    protocol: Annotated[str | None, Option(help="bars or autoint: a published way to prepare.")] = None,
    split: Annotated[str | None, Option(help="random (default), or folds as in the protocols.")] = None,
    ratios: Annotated[str | None, Option(help="Shares of train, valid and test. Default: 8,1,1.")] = None,
    min_count: Annotated[int | None, Option(help="Rarer values share one id per field. Default: 10.")] = None,
    hash_buckets: Annotated[int | None, Option(help="Hash each categorical field to this many ids.")] = None,
    dense: Annotated[str | None, Option(help="Numbers as bucket (default), vector, raw, or drop.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the shuffle and the split. Default: 0.")] = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Criteo click logs: a label, 13 counts and 26 tokens per line."""
    flags = {"protocol": protocol, "split": split, "ratios": ratios, "min_count": min_count}
    flags |= {"hash_buckets": hash_buckets, "dense": dense, "seed": seed}
    settings = {name: value for name, value in flags.items() if value is not None} | _settings(api.prepare, assignments)
    with show_progress() as report:
        schema = api.prepare("criteo", files, out, config=config, overwrite=overwrite, report=report, **settings)
    splits = {name: part.rows for name, part in schema.splits.items()}
    rows = sum(splits.values())
    click_rate = sum(part.clicks for part in schema.splits.values()) / rows
    sizes = {field.name: field.size for field in schema.fields}
    _print(
        as_json,
        {"rows": rows, "splits": splits, "click_rate": click_rate, "fields": sizes},
        f"{out}: {rows:,} rows ({', '.join(f'{n:,} {name}' for name, n in splits.items())})",
        f"click rate {click_rate:.4f}; {sum(sizes.values()):,} ids in {len(sizes)} fields:",
        textwrap.indent(textwrap.fill(" ".join(f"{name}={size:,}" for name, size in sizes.items()), 98), "  "),
    )


@app.command()
def train(
    data: Annotated[Path, Argument(help="A folder made by `prepare`.")],
    model: Model,
    out: Annotated[Path, Option(help="The run folder to make.")],
    workers: Workers = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's latest checkpoint.")] = False,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a model, and keep the checkpoint that validates best."""
    settings = _settings(api.train, assignments)
    with show_progress() as report:
        result = api.train(
            data,
            model,
            out,
            workers=workers,
            config=config,
            resume=resume,
            overwrite=overwrite,
            report=report,
            **settings,
        )
    values = asdict(result)
    values |= values.pop("validation") or {}
    speed = f" at {result.rows_per_s:,.0f} rows/s" if result.rows_per_s else ""
    kept = f"validation {result.validation}" if result.validation else "the last, as there are no validation rows"
    _print(
        as_json,
        values,
        f"{out}: {'stopped early after' if result.stopped_early else 'trained'} {result.steps:,} steps{speed}",
        f"kept step {result.best_step:,}: {kept}",
    )


@app.command()
def evaluate(
    run: Run,
    split: Annotated[str | None, Option(help="train, valid or test (default).")] = None,
    data: Annotated[Path | None, Option(help="A labelled raw file, or the prepared folder if it has moved.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Exact AUC and logloss of a run's best checkpoint."""
    with show_progress() as report:
        metrics = api.evaluate(run, split=split, data=data, workers=workers, device=device, report=report)
    _print(as_json, asdict(metrics), f"{data if data and not data.is_dir() else split or 'test'}: {metrics}")


@app.command()
def predict(
    run: Run,
    raw: Annotated[Path, Argument(help="Raw rows, with or without labels.")],
    out: Annotated[Path, Option(help="A .csv or .parquet file to write.")],
    keep: Annotated[str, Option(metavar="COL,COL", help="Input columns to copy beside the score.")] = "",
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write each raw row's click probability, in input order."""
    kept = keep.split(",") if keep else ()
    with show_progress() as report:
        rows = api.predict(run, raw, out, keep=kept, device=device, overwrite=overwrite, report=report)
    _print(as_json, {"rows": rows}, f"{out}: {rows:,} scores")


@app.command()
def bench(
    model: Model,
    workload: Annotated[str | None, Option(help="criteo (default) or criteo-large.")] = None,
    data: Annotated[Path | None, Option(help="A prepared folder, in place of a workload.")] = None,
    seconds: Annotated[float, Option(min=0, max=86_400, help="About how long to measure.")] = 10,
    workers: Workers = None,
    config: Config = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Measure training throughput."""
    settings = _settings(api.bench, assignments)
    with show_progress() as report:
        result = api.bench(
            model,
            workload=workload,
            data=data,
            seconds=seconds,
            workers=workers,
            config=config,
            report=report,
            **settings,
        )
    spread = f"{result.slowest_rows_per_s:,.0f} to {result.fastest_rows_per_s:,.0f}"
    text = f"{result.rows_per_s:,.0f} rows/s (rounds: {spread}); peak memory {result.peak_memory_mb:,.0f} MB"
    _print(as_json, asdict(result), text)


@app.command()
def demo(model: Model = "deepfm", workers: Annotated[int, Option()] = 2, as_json: Json = False) -> None:
    """Generate synthetic Criteo-format rows, then prepare, train and test on them."""
    with show_progress() as report:
        metrics = api.demo(model=model, workers=workers, report=report)
    _print(as_json, asdict(metrics), f"{model} on synthetic data: test {metrics}")


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the installation. Exits 1 if something needs mending."""
    diagnosis = api.doctor()
    lines = [f"{name:<16}{version or 'not installed'}" for name, version in diagnosis.installed.items()]
    lines += [f"\nproblem: {finding.problem}\n    fix: {finding.fix}" for finding in diagnosis.findings]
    _print(as_json, asdict(diagnosis), *lines, *([] if diagnosis.findings else ["\nEverything fits together."]))
    raise typer.Exit(1 if diagnosis.findings else 0)


def _settings(function: Callable[..., object], assignments: list[str] | None) -> dict[str, Any]:
    from rec_dist.core.settings import parse_assignments  # pydantic would slow down --help

    settings = parse_assignments(assignments or [])
    if clashes := settings.keys() & signature(function).parameters.keys():
        raise UserError(f"unknown setting '{min(clashes)}': --help lists the command's own options")
    return settings


def _print(as_json: bool, values: dict[str, Any], *lines: str) -> None:
    print(json.dumps(values) if as_json else "\n".join(lines))


def main() -> None:
    # Leave as on Ctrl-C, by an exception, so that partial outputs and workers are cleaned up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="rec-dist")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"error: out of memory ({error}); try a smaller batch_size, dim or vocabulary", file=sys.stderr)
        sys.exit(2)
