"""The command that takes a model out of its run."""

from typing import Annotated

from typer import Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Json, Overwrite, Run
from rec_dist.core.printing import size_text


def export(
    run: Run,
    out: Annotated[str, Option(help="The folder to make.")],
    tables: Annotated[str, Option(help="fp32, or the smaller fp16 or int8, whose effect is measured.")] = "fp32",
    data: Annotated[str | None, Option(help="The prepared folder to measure that on, if it has moved.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a folder that scores without torch, Ray and TorchRec: ONNX, weights, vocabularies, vectors."""
    with show_progress() as report:
        result = api.export(run, out, tables=tables, data=data, overwrite=overwrite, report=report)
    lines = [f"{out}: {result.model} with {result.tables} tables, {size_text(result.bytes)}"]
    print_result(as_json, result.as_dict(), *lines, *(str(part) for part in (result.change, result.index) if part))
