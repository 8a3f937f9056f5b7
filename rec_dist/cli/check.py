from collections import Counter
from typing import Annotated

from typer import Exit, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Device, Json


def check(
    workers: Annotated[int | None, Option(help="Default: one per GPU, or 2 on the CPU.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Check that each sharding, table option and resuming gives the right weights here. Exits 1 on a failure."""
    with show_progress() as report:
        result = api.check(workers=workers, device=device, report=report)
    values = {"passed": result.passed, "device": result.device, "workers": result.workers}
    counts = Counter(outcome.status for outcome in result.outcomes)
    print_result(
        as_json,
        values | {"checks": [outcome.model_dump() for outcome in result.outcomes]},
        *(f"{outcome.status:<9}{outcome.name}: {outcome.detail}" for outcome in result.outcomes),
        f"\non {result.workers} {result.device} worker{'s' * (result.workers > 1)}: "
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped",
    )
    raise Exit(0 if result.passed else 1)
