"""The command that scores raw rows."""

from typing import Annotated

from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.evaluate import MachineSet
from rec_dist.cli.options import Address, Device, Json, Overwrite, Run, Workers, settings_of


def predict(
    run: Run,
    raw: Annotated[list[str], Argument(help="Files, folders or globs of raw rows, with or without labels.")],
    out: Annotated[str, Option(help="A .csv or .parquet file to write.")],
    keep: Annotated[str, Option(metavar="COL,COL", help="Input columns to copy beside the score.")] = "",
    workers: Workers = None,
    address: Address = None,
    device: Device = "auto",
    assignments: MachineSet = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write each raw row's click probability, in input order."""
    kept = keep.split(",") if keep else ()
    with show_progress() as report:
        rows = api.predict(
            run,
            raw,
            out,
            keep=kept,
            workers=workers,
            address=address,
            device=device,
            overwrite=overwrite,
            report=report,
            **settings_of(api.predict, assignments),
        )
    print_result(as_json, {"rows": rows}, f"{out}: {rows:,} scores")
