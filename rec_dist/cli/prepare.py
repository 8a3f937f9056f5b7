"""The prepare command. Each of its flags stands for the setting of the same name."""

import textwrap
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from rec_dist import api
from rec_dist.cli.display import print_result, show_progress
from rec_dist.cli.options import Address, Config, Json, Overwrite, Set, settings_of
from rec_dist.core.machine import share_heap
from rec_dist.core.storage import Location, locate

if TYPE_CHECKING:
    from rec_dist.core.schema import Field, Schema

_NOT_SETTINGS = {
    "kind",
    "files",
    "out",
    "like",
    "extend",
    "workers",
    "address",
    "config",
    "assignments",
    "overwrite",
    "as_json",
}
_ROLES = {"categorical", "numeric", "multi", "history", "dates", "ignore"}
_FORMATS = (
    "Click logs: table (CSV, TSV, JSON lines, Parquet), criteo, avazu, libffm or libsvm. "
    "Users' histories: amazon, interactions (a table), sequences (lines of: user item item ...) or comirec. "
    "With a knowledge graph: kgat (a folder of its text files, or a table of interactions with --triples)."
)
_SPLITS = (
    "random, time, session, time-session or user; for click logs also folds, and for histories last or no-valid. "
    "Default: the one that respects --time and --session, or else the protocol's, or else random."
)
_TIME = "Dates or numbers, to train on the past and test on the future. Criteo, libffm and libsvm: row or day."
_USER = "Default: the one with a usual name, such as user_id. Click logs: what --split user keeps whole."
_CUTS = "Where validation and test start, in place of --ratios: 2024-05-01,2024-05-08."
_WORKERS = "Click logs: Ray workers of one CPU each. Default: this process, or with --address all free CPUs, up to 64."
_MIN_COUNT = "Rarer values share one id (default: 2 to 10). Histories drop rarer items and users (comirec: 5)."
_LIKE = "Keep the ids, numeric ranges, roles and settings of this prepared folder."
_MAX_IDS = "The most values that get ids, in each field or in one. Repeatable."

_behaviour = partial(Option, metavar="COL", rich_help_panel="Users' histories")
_graph = partial(Option, metavar="FILE", rich_help_panel="Knowledge graphs")
_column = partial(Option, metavar="COL", rich_help_panel="Columns of a table (others are inferred and printed)")
_columns = partial(_column, metavar="A,B")
_splitting = partial(Option, rich_help_panel="Splitting")
_encoding = partial(Option, rich_help_panel="Encoding")
_daily = partial(Option, rich_help_panel="Tomorrow's data")


def prepare(
    context: Context,
    kind: Annotated[str, Argument(metavar="FORMAT", help=_FORMATS)],
    files: Annotated[list[str], Argument(help="Files (plain or .gz), folders or globs, here or under s3://.")],
    out: Annotated[str, Option(help="The folder to make, here or under s3://.")],
    label: Annotated[str | None, _column(help="0/1, -1/1 or true/false. Default: label.")] = None,
    categorical: Annotated[list[str] | None, _columns(help="Ids and words. Patterns such as 'user_*' work.")] = None,
    numeric: Annotated[list[str] | None, _columns(help="Quantities, or arrays of them.")] = None,
    multi: Annotated[list[str] | None, _columns(help="Lists of ids.")] = None,
    history: Annotated[list[str] | None, _columns(help="Past ids, oldest first: COL or COL=CANDIDATE.")] = None,
    dates: Annotated[list[str] | None, _columns(help="Dates, which give an hour and a weekday.")] = None,
    ignore: Annotated[list[str] | None, _columns(help="Columns to leave out; '*' for all that have no role.")] = None,
    share: Annotated[list[str] | None, _columns(help="Columns with one vocabulary and table. Repeatable.")] = None,
    weight: Annotated[str | None, _column(help="Each row's weight in the loss and the metrics.")] = None,
    time: Annotated[str | None, _column(help=_TIME)] = None,
    session: Annotated[str | None, _column(help="Each session's rows stay in one split.")] = None,
    group: Annotated[str | None, _column(help="Users, or whatever else GAUC and intervals go by.")] = None,
    separator: Annotated[str | None, _column(metavar="TEXT", help="What parts the ids of a list in text.")] = None,
    date_format: Annotated[str | None, _column(metavar="TEXT", help="Such as '%d/%m/%Y %H:%M', or s or ms.")] = None,
    user: Annotated[str | None, _behaviour(help=_USER)] = None,
    item: Annotated[str | None, _behaviour(help="Default: the one with a usual name, such as item_id.")] = None,
    items: Annotated[list[str] | None, _behaviour(metavar="FILE", help="A table of items and categories.")] = None,
    category: Annotated[str | None, _behaviour(help="The column of --items that holds the category.")] = None,
    meta: Annotated[list[str] | None, _behaviour(metavar="FILE", help="Amazon's metadata, for categories.")] = None,
    text_files: Annotated[str | None, _behaviour(metavar="NAME", help="Also write ComiRec's NAME_*.txt.")] = None,
    triples: Annotated[list[str] | None, _graph(help="A table of head, relation and tail.")] = None,
    links: Annotated[list[str] | None, _graph(help="A table of item and entity. Default: the same id.")] = None,
    split: Annotated[str | None, _splitting(help=_SPLITS)] = None,
    ratios: Annotated[
        str | None, _splitting(help="Shares of train, valid and test. Default: 8,1,1; all: 1,0,0.")
    ] = None,
    cuts: Annotated[str | None, _splitting(metavar="TIME,TIME", help=_CUTS)] = None,
    gap: Annotated[str | None, _splitting(help="Leave out this long before each cut: 30m, 12h, 2d.")] = None,
    valid: Annotated[list[str] | None, _splitting(help="Ready-made validation rows. Repeatable.")] = None,
    test: Annotated[list[str] | None, _splitting(help="Ready-made test rows. Repeatable.")] = None,
    seed: Annotated[int | None, _splitting(help="Seeds the shuffle and the split. Default: 0.")] = None,
    min_count: Annotated[int | None, _encoding(help=_MIN_COUNT)] = None,
    max_ids: Annotated[list[str] | None, _encoding(metavar="N|FIELD=N", help=_MAX_IDS)] = None,
    hash_buckets: Annotated[int | None, _encoding(help="Hash each categorical field to this many ids.")] = None,
    dense: Annotated[str | None, _encoding(help="Numbers as bucket (default), vector, raw, or drop.")] = None,
    protocol: Annotated[str | None, _encoding(help="Histories: din or comirec. Criteo: bars or autoint.")] = None,
    like: Annotated[str | None, _daily(metavar="DATA", help=_LIKE)] = None,
    extend: Annotated[bool, Option("--extend", help="Append new ids.", rich_help_panel="Tomorrow's data")] = False,
    workers: Annotated[int | None, Option(help=_WORKERS)] = None,
    address: Address = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Turn raw files into Parquet shards, vocabularies and a schema."""
    from rec_dist.core.findings import Audit

    share_heap()  # not in `api.prepare`, as it cannot be undone, and a caller's process is theirs
    flags = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    settings = {name: ",".join(flags[name]) if name in _ROLES else flags[name] for name in flags.keys() - _NOT_SETTINGS}
    settings |= settings_of(api.prepare, assignments)
    with show_progress() as report:
        schema = api.prepare(
            kind,
            files,
            out,
            like=like,
            extend=extend,
            workers=workers,
            address=address,
            config=config,
            overwrite=overwrite,
            report=report,
            **settings,
        )
    splits = {name: part.rows for name, part in schema.splits.items()}
    rows = sum(splits.values())
    values, lines = _sequence_summary(schema, locate(out)) if schema.sequences else _field_summary(schema, rows)
    shares = ", ".join(f"{count:,} {name}" for name, count in splits.items())
    heading = f"{out}: {rows:,} {'samples' if schema.sequences else 'rows'} ({shares}), split {schema.split_name}"
    findings = Audit.load(locate(out)).model_dump()["findings"]
    whole = {"rows": rows, "splits": splits, "split": schema.split_name, "findings": findings}
    print_result(as_json, whole | values, heading, *lines)


def _field_summary(schema: "Schema", rows: int) -> tuple[dict[str, Any], list[str]]:
    click_rate = sum(part.clicks for part in schema.splits.values()) / rows
    sizes = {field.name: field.size for field in schema.fields}
    kinds = {f.name: "history" if f.history else "multi" if f.multi else f.kind for f in schema.fields}
    ids = sum(field.size for field in schema.fields if not field.shares)
    listed = " ".join(f"{name}={size:,}" for name, size in sizes.items())
    return {"click_rate": click_rate, "fields": sizes, "kinds": kinds}, [
        f"click rate {click_rate:.4f}; {ids:,} ids in {len(sizes)} fields:",
        textwrap.indent(textwrap.fill(listed, 98, break_on_hyphens=False), "  "),
    ]


def _sequence_summary(schema: "Schema", out: Location) -> tuple[dict[str, Any], list[str]]:
    from rec_dist.data.histories import Histories

    assert schema.sequences
    sequences, graph, protocol = schema.sequences, schema.graph, schema.sequences.protocol
    fields: dict[str, Field | None] = {"users": sequences.user, "items": schema.fields[0]}
    fields |= {"entities": graph.entity, "relations": graph.relation} if graph else {"categories": sequences.category}
    counts = {name: field.size - 2 if field else 0 for name, field in fields.items()}
    counts["interactions"] = len(Histories.load(out, schema).items)
    counts |= {"nodes": graph.degrees.rows, "edges": graph.edge_count} if graph else {}
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    return counts | {"protocol": protocol}, [f"{listed}; protocol {protocol}"]
