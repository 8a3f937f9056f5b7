"""The recommend command."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Device, Diversity, Json, Trained
from rec_dist.core.progress import Message


def recommend(
    run: Trained,
    history: Annotated[str | None, Option(metavar="ID,ID", help="Raw item ids, oldest first.")] = None,
    user: Annotated[str | None, Option(help="A raw user id.")] = None,
    users: Annotated[str | None, Option(help="A file with a raw user id on each line.")] = None,
    top: Annotated[int, Option(help="How many items.")] = 10,
    exclude_seen: Annotated[bool, Option("--exclude-seen", help="Leave out the items of the history.")] = False,
    explain: Annotated[bool, Option("--explain", help="KGAT: show the paths of highest attention.")] = False,
    diversity: Diversity = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """The best items of the whole catalogue, from a retrieval model."""
    with show_progress() as report:
        results = api.recommend(
            run,
            history=history,
            user=user,
            users=users,
            top=top,
            exclude_seen=exclude_seen,
            explain=explain,
            diversity=diversity,
            device=device,
            report=report,
        )
        if unknown := [name for result in results for name in result.unknown]:
            report(Message(f"warning: {len(unknown):,} unknown ids were left out: {', '.join(unknown[:10])}"))
    lines = []
    for result in results:
        for place, (item, score) in enumerate(zip(result.items, result.scores, strict=True)):
            lines.append("\t".join([*([str(result.user)] if users else []), item, f"{score:.4f}"]))
            for path in result.paths[place] if result.paths else []:
                lines.append(f"  {path.attention:.2e}  user {result.user} {' '.join(map(str, path.edges))}")
    values = {"users": list(map(asdict, results)), "unknown": unknown} if users else asdict(results[0])
    print_result(as_json, values, *lines)
