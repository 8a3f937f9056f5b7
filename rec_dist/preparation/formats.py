"""The formats that can be prepared: the settings of each, and the fields that it has."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple, cast

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import OWN_COLUMNS, SESSION, Field, Source
from rec_dist.core.settings import refuse_unknown
from rec_dist.preparation.blocks import check_column_count, parse_blocks
from rec_dist.preparation.candidates import with_candidates
from rec_dist.preparation.criteo import CATEGORICAL, FEATURES, NUMERIC
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.parsing import read_blocks
from rec_dist.preparation.roles import ColumnSample, Role, Survey
from rec_dist.preparation.settings import AvazuSettings, CriteoSettings, DenseSettings, PrepareSettings, TableSettings
from rec_dist.preparation.sparse import LIBSVM_COLUMN, SparseBlock, libffm_column

USER = "__user__"
_BESIDE_FIELDS = ("weight", "time", "session", "group", "user")
_USUAL_USERS = ("user_id", "user", "userid", "uid")


class Plan(NamedTuple):
    source: Source
    fields: list[Field]  # in their final order; those that depend on the training rows get their sizes later
    user: str | None = None  # the column that a split by user goes by

    @property
    def id_columns(self) -> dict[str, str]:
        """The raw columns of what a split may keep whole."""
        return {name: raw for name, raw in ((SESSION, self.source.session), (USER, self.user)) if raw}


class Format(NamedTuple):
    settings: type[PrepareSettings]
    plan: Callable[[RawFiles, Any, Report], Plan]


def _plan_criteo(files: RawFiles, settings: CriteoSettings, report: Report) -> Plan:
    tokens = {"missing": "zero_vector"} if settings.protocol == "autoint" else {}
    numbers = {"missing": "as_zero"} if settings.protocol == "bars" else {}
    fields = [_category(name, settings, **tokens) for name in CATEGORICAL]
    fields += [field for name in NUMERIC for field in _number(name, settings, **numbers)]

    def find(name: str | None) -> str | None:
        refuse_unknown([name.upper()] if name else [], FEATURES, "column")
        return name and name.upper()

    source = Source(format="criteo", session=find(settings.session), group=find(settings.group), **_order(settings))
    return Plan(source, _in_order(fields, settings), _user(settings, find(settings.user or settings.group)))


def _plan_libsvm(files: RawFiles, settings: PrepareSettings, report: Report) -> Plan:
    field = _category(LIBSVM_COLUMN, settings, multi=True, valued=True)
    return Plan(Source(format="libsvm", **_order(settings)), [field])


def _plan_libffm(files: RawFiles, settings: PrepareSettings, report: Report) -> Plan:
    files.refuse_pipes()
    source = Source(format="libffm", **_order(settings))
    blocks = cast(Iterator[SparseBlock], read_blocks(files, source, None))  # a field may first occur on the last line
    numbers: set[int] = reduce(
        set.union, parse_blocks("finding fields", files, blocks, SparseBlock.field_numbers, report)
    )
    fields = [_category(libffm_column(number), settings, multi=True, valued=True) for number in sorted(numbers)]
    return Plan(source, fields)


def _plan_table(files: RawFiles, settings: TableSettings, report: Report, usual: Mapping[str, str]) -> Plan:
    survey = Survey(files, settings.label)
    label = survey.find(settings.label)
    named: dict[str, Any] = {role: survey.find(name) for role in _BESIDE_FIELDS if (name := getattr(settings, role))}
    for role in (role for role, name in named.items() if name == label):
        raise UserError(f"column {label} cannot be both the label and the {role}")
    weight, time, session = (named.get(role) for role in ("weight", "time", "session"))
    usual_user = next((survey.find(name) for name in _USUAL_USERS if survey.has(name)), None)
    user = _user(settings, named.pop("user", named.get("group", usual_user)))
    roles = survey.roles(settings, [label, *filter(None, [weight])], usual)
    numeric_time = bool(time and survey.columns[time].is_numbers and not settings.date_format)
    if time in roles and roles[time].reason:
        # As an id or a quantity, each held-out time would be one that training never saw.
        roles[time] = Role("ignore", "numbers that only order the rows") if numeric_time else Role("dates")
    if session in roles and roles[session].reason and settings.split != "random" and session != named.get("group"):
        roles[session] = Role("ignore", "sessions, which will not come again")
    _report_inferred(roles, report)
    roles = dict(sorted(roles.items(), key=lambda pair: pair[1].name == "history"))  # a candidate owns its table
    fields = [f for name, role in roles.items() for f in _fields(name, role.name, survey.columns[name], settings)]
    check_column_count(len(fields), str(files.paths[0]))
    fields = _with_free_names(_in_order(fields, settings))
    spelling: dict[str, Any] = {"date_format": settings.date_format, "decimal": settings.decimal}
    source = Source(format="table", label=label, numeric_time=numeric_time, **named, **spelling)
    groups = [[survey.find(name) for name in group] for group in settings.share]
    return Plan(source, _sharing(fields, with_candidates(groups, fields, survey, settings, report)), user)


FORMATS = {
    "table": Format(TableSettings, partial(_plan_table, usual={})),
    "criteo": Format(CriteoSettings, _plan_criteo),
    "avazu": Format(AvazuSettings, partial(_plan_table, usual={"id": "ignore", "hour": "dates", "*": "categorical"})),
    "libffm": Format(PrepareSettings, _plan_libffm),
    "libsvm": Format(PrepareSettings, _plan_libsvm),
}


def _order(settings: PrepareSettings) -> dict[str, Any]:
    """These formats have no times, but their rows and files may be in order of time."""
    order = settings.time or ("row" if settings.by_time else None)
    if order not in (None, "row", "day"):
        raise UserError(f"setting time={order}: this format has no times; go by each `row`, or by each file's `day`")
    return {"order": order, "numeric_time": bool(order)}


def _user(settings: PrepareSettings, column: str | None) -> str | None:
    if settings.split != "user":
        return None
    if not column:
        raise UserError("setting split=user needs a column of users, named with --group or --user")
    return column


def _category(name: str, settings: PrepareSettings, **details: Any) -> Field:
    buckets = settings.hash_buckets
    return Field(name=name, kind="category", hashed=buckets is not None, size=(buckets or 0) + 1, **details)


def _number(name: str, settings: DenseSettings, **details: Any) -> Iterator[Field]:
    if (kind := settings.dense) != "drop":
        details = {"missing": "own_id" if kind == "bucket" else "as_zero"} | details
        yield Field(name=name, kind=kind, size=int(kind == "vector"), transform=settings.dense_transform, **details)


def _in_order(fields: list[Field], settings: DenseSettings) -> list[Field]:
    return sorted(fields, key=lambda field: (field.kind == "category") == (settings.dense_position == "first"))


def _fields(column: str, role: str, sample: ColumnSample, settings: TableSettings) -> Iterator[Field]:
    if role == "categorical":
        yield _category(column, settings)
    elif role in ("multi", "history"):
        separator = settings.separator or _separator(column, sample)
        yield _category(column, settings, multi=True, history=role == "history", separator=separator)
    elif role == "dates":
        for part in ("hour", "weekday"):
            yield Field(name=f"{column}_{part}", kind="category", column=column, part=part)
    elif role == "numeric" and (lengths := sample.arrays.list_lengths):
        for position in range(max(lengths)):
            yield from _number(f"{column}_{position}", settings, column=column, part=position)
    elif role == "numeric":
        yield from _number(column, settings)


def _separator(column: str, sample: ColumnSample) -> str | None:
    if sample.list_lengths:
        return None
    marks = [mark for mark in "|^,;" if sample.any(re.escape(mark))] or [" "] * sample.any(" ")
    if len(marks) != 1:
        raise UserError(f"column {column}: say what parts its ids with --separator, or name it with --categorical")
    return marks[0]


def _with_free_names(fields: list[Field]) -> list[Field]:
    """Rename the fields that a shard, or a file system that ignores case, could not tell apart."""
    taken, renamed = set(OWN_COLUMNS), {}
    for field in sorted(fields, key=lambda field: field.part is not None):  # whole columns choose first
        names = (field.name if number == 1 else f"{field.name}_{number}" for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        renamed[field] = field.model_copy(update={"name": name, "column": field.raw_column})
    return [renamed[field] for field in fields]


def _sharing(fields: list[Field], groups: Sequence[Sequence[str]]) -> list[Field]:
    """The first field of each group owns the table."""
    categories = {field.raw_column: field for field in fields if field.kind == "category" and field.part is None}
    owners: dict[str, str] = {}
    for group in groups:
        for column in group:
            if column not in categories or categories[column].name in owners:
                raise UserError(f"--share: column {column} must be categorical or multi, and in one group only")
        names = [field.name for column, field in categories.items() if column in group]
        owners |= dict.fromkeys(names, names[0])
    shared = {name: owner for name, owner in owners.items() if name != owner}
    return [field.model_copy(update={"shares": shared.get(field.name)}) for field in fields]


def _report_inferred(roles: dict[str, Role], report: Report) -> None:
    lines = []
    for role in sorted({role for role in roles.values() if role.reason}):
        columns = ", ".join(column for column in roles if roles[column] == role)
        lines.append(f"  {role.name} ({role.reason}):")
        lines += [f"    {line}" for line in textwrap.wrap(columns, 96, break_on_hyphens=False)]
    if lines:
        report(Message("\n".join(["inferred from the first rows; check these roles:", *lines])))
