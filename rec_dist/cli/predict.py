"""The command that scores raw rows."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Device, Json, Overwrite, Run


def predict(
    run: Run,
    raw: Annotated[list[Path], Argument(help="Files, folders or globs of raw rows, with or without labels.")],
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
    print_result(as_json, {"rows": rows}, f"{out}: {rows:,} scores")
