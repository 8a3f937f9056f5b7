"""The command that scores raw rows."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.evaluate import MachineSet
from rec_dist.cli.options import Address, Device, Json, Overwrite, Trained, Workers, settings_of
from rec_dist.core.printing import printable

_COLUMNS_LISTED = 10


def predict(
    run: Trained,
    raw: Annotated[list[str], Argument(help="Files, folders or globs of raw rows, with or without labels.")],
    out: Annotated[str, Option(help="A .csv or .parquet file to write.")],
    keep: Annotated[list[str] | None, Option(metavar="COL,COL", help="Input columns to copy beside the score.")] = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = "auto",
    assignments: MachineSet = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write each raw row's click probability, in input order."""
    with show_progress() as report:
        written = api.predict(
            run,
            raw,
            out,
            keep=",".join(keep or []),
            workers=workers,
            address=address,
            device=device,
            overwrite=overwrite,
            report=report,
            **settings_of(api.predict, assignments),
        )
    lines = [f"{out}: {written.rows:,} scores"]
    if unseen := Counter(written.unseen):
        listed = [f"{printable(column)} {count:,}" for column, count in unseen.most_common(_COLUMNS_LISTED)]
        more = f", and {len(unseen) - len(listed)} more columns" * (len(unseen) > len(listed))
        lines.append(f"{unseen.total():,} ids were unseen or rare in training: {', '.join(listed)}{more}")
    print_result(as_json, asdict(written), *lines)
