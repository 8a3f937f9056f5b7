"""The options that several commands take."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rec_dist.core.errors import UserError

Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; overrides --config.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def settings_of(function: Callable[..., object], assignments: list[str] | None) -> dict[str, Any]:
    from rec_dist.core.settings import parse_assignments  # pydantic would slow down --help

    settings = parse_assignments(assignments or [])
    if clashes := settings.keys() & signature(function).parameters.keys():
        raise UserError(f"unknown setting '{min(clashes)}': --help lists the command's own options")
    return settings
