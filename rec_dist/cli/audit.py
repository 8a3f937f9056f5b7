"""The audit command."""

from typing import Annotated

from typer import Argument, Exit, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Json
from rec_dist.core.printing import printable


def audit(
    data: Annotated[str, Argument(help="A folder made by `prepare`.")],
    measure: Annotated[bool, Option("--measure", help="Train a small model with and without the leaks.")] = False,
    as_json: Json = False,
) -> None:
    """Look for leakage between the splits. Exits 1 if there is some."""
    with show_progress() as report:
        result = api.audit(data, measure=measure, report=report)
    lines = [f"{data}: {result.verdict}"]
    for finding in result.findings:
        lines += ["", f"{finding.kind}: {finding.summary}", *(f"  such as {example}" for example in finding.examples)]
        lines.append(f"  remedy: {finding.remedy}")
    lines += [""] * bool(result.notes) + [f"note: {note.summary}" for note in result.notes]
    values = result.model_dump(exclude={"format_version"})
    if measured := result.measurement:
        values["measurement"]["added_auc"] = measured.added_auc
        scores = f"{measured.leaking_auc:.4f} on this split and {measured.clean_auc:.4f} on a clean one"
        lines += ["", f"the leakage adds {measured.added_auc:+.4f} AUC: a small {measured.model} scores {scores}"]
    print_result(as_json, {"verdict": result.verdict, **values}, *map(printable, lines))
    raise Exit(1 if result.findings else 0)
