"""The options that several commands take."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rec_dist.core.errors import UserError

WORKLOADS = "criteo, criteo-large, criteo-1tb, amazon or amazon-book"

Run = Annotated[str, Argument(help="A folder made by `train`.")]
Trained = Annotated[str, Argument(help="A folder made by `train` or `export`.")]
Model = Annotated[
    str,
    Option(
        help="lr, poly2, fm, ffm, deepfm, nfm, dcn, dcnv2, xdeepfm, autoint, gbdt-lr, din, dien, "
        "comirec-sa, comirec-dr, kgat, bpr-mf, or your own as FILE.py:CLASS."
    ),
]
Workers = Annotated[int | None, Option(help="Default: one per GPU, or 1. Several run on Ray Train.")]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Run on this Ray cluster. On one of its nodes, `auto` finds it.")
]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Diversity = Annotated[float | None, Option(help="What an item loses for each one of its category above it.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings, or a recipe's name such as bars/deepfm.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; overrides --config.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def settings_of(function: Callable[..., object], assignments: list[str] | None) -> dict[str, Any]:
    from rec_dist.core.settings import parse_assignments  # pydantic would slow down --help

    settings = parse_assignments(assignments or [])
    if clashes := settings.keys() & signature(function).parameters.keys():
        raise UserError(f"unknown setting '{min(clashes)}': --help lists the command's own options")
    return settings
