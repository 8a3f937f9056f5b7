import atexit
import gc
import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.audit import audit
from rec_dist.cli.bench import bench
from rec_dist.cli.check import check
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.evaluate import compare, evaluate, print_comparison, write_report
from rec_dist.cli.export import export
from rec_dist.cli.options import Address, Config, Json, Model, Overwrite, Set, Workers, settings_of
from rec_dist.cli.plan import plan
from rec_dist.cli.predict import predict
from rec_dist.cli.prepare import prepare
from rec_dist.cli.recommend import recommend
from rec_dist.cli.trust import trust
from rec_dist.core.errors import UserError
from rec_dist.core.machine import seldom_collecting
from rec_dist.launchers.environment import under_torchrun

if TYPE_CHECKING:
    from rec_dist.reports.comparing import Comparison

app = typer.Typer(
    help="A distributed trainer for recommendation models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(no_args_is_help=True)(prepare)
app.command()(audit)


@app.command()
def train(
    data: Annotated[str, Argument(help="A folder made by `prepare`.")],
    model: Model,
    out: Annotated[str, Option(help="The run folder to make.")],
    workers: Workers = None,
    address: Address = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's latest checkpoint.")] = False,
    init: Annotated[
        str | None, Option(metavar="RUN", help="Start from this run's best checkpoint and settings.")
    ] = None,
    vectors: Annotated[
        list[str] | None, Option(metavar="FIELD=FILE", help="Start a table from vectors by raw id. Repeatable.")
    ] = None,
    freeze: Annotated[list[str] | None, Option(metavar="FIELD", help="Keep its vectors as they start.")] = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a model, and keep the checkpoint that validates best. Several, such as lr,fm, are compared at the end."""
    from rec_dist.engine.loop import TrainResult

    settings = ({"freeze": ",".join(freeze)} if freeze else {}) | settings_of(api.train, assignments)
    for word in (word for word in vectors or [] if not word.partition("=")[2]):
        raise UserError(f"--vectors {word}: expected FIELD=FILE")
    with show_progress() as report:
        result: TrainResult | Comparison = api.train(
            data,
            model,
            out,
            workers=workers,
            address=address,
            config=config,
            init=init,
            vectors=dict(word.split("=", 1) for word in vectors or []),
            resume=resume,
            overwrite=overwrite,
            report=report,
            **settings,
        )
    if not isinstance(result, TrainResult):
        print_comparison(as_json, result)
        return
    values = asdict(result)
    del values["validation"]
    values |= result.validation.as_dict() if result.validation else {}
    speed = f" at {result.rows_per_s:,.0f} rows/s" if result.rows_per_s else ""
    kept = f"the last, as the {result.split_name} split has no validation rows"
    if result.validation:
        kept = f"{result.validation.origin}: {result.validation}"
    print_result(
        as_json,
        values,
        f"{out}: {'stopped early after' if result.stopped_early else 'trained'} {result.steps:,} steps{speed}",
        f"kept step {result.best_step:,}, {kept}",
    )


app.command()(evaluate)
app.command()(compare)
app.command("report")(write_report)
app.command()(predict)
app.command()(recommend)
app.command()(trust)
app.command()(export)
app.command()(plan)
app.command()(check)
app.command()(bench)


@app.command()
def demo(model: Model = "deepfm", workers: Annotated[int, Option()] = 2, as_json: Json = False) -> None:
    """Generate synthetic Criteo-format rows, then prepare, train and test on them."""
    with show_progress() as report:
        metrics = api.demo(model=model, workers=workers, report=report)
    print_result(as_json, metrics.as_dict(), f"{model} on synthetic data, {metrics.origin}: {metrics}")


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the installation. Exits 1 if something needs mending."""
    diagnosis = api.doctor()
    lines = [f"{name:<16}{version or 'not installed'}" for name, version in diagnosis.installed.items()]
    lines += [f"\nproblem: {finding.problem}\n    fix: {finding.fix}" for finding in diagnosis.findings]
    print_result(as_json, asdict(diagnosis), *lines, *([] if diagnosis.findings else ["\nEverything fits together."]))
    raise typer.Exit(1 if diagnosis.findings else 0)


def main() -> None:
    atexit.register(gc.freeze)  # or leaving takes half a second, to collect torch's objects
    # Leave as on Ctrl-C, by an exception, so that partial outputs and workers are cleaned up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        if under_torchrun():
            from rec_dist.launchers.torchrun import lead

            lead()
        with seldom_collecting():
            app(prog_name="rec-dist")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:  # as where only what an export needs is installed
        print(f"error: this command needs {error.name}, which is not installed: see `rec-dist doctor`", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"error: out of memory ({error}); try a smaller batch_size, dim or vocabulary", file=sys.stderr)
        sys.exit(2)
