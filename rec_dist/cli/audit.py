"""The audit command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from rec_dist import api
from rec_dist.cli.display import print_result
from rec_dist.cli.options import Json


def audit(data: Annotated[Path, Argument(help="A folder made by `prepare`.")], as_json: Json = False) -> None:
    """Look for leakage between the splits. Exits 1 if there is some."""
    result = api.audit(data)
    lines = [f"{data}: {result.verdict}"]
    for finding in result.findings:
        lines += ["", f"{finding.kind}: {finding.summary}", *(f"  such as {example}" for example in finding.examples)]
        lines.append(f"  remedy: {finding.remedy}")
    lines += [""] * bool(result.notes) + [f"note: {note.summary}" for note in result.notes]
    print_result(as_json, {"verdict": result.verdict} | result.model_dump(exclude={"format_version"}), *lines)
    raise Exit(1 if result.findings else 0)
