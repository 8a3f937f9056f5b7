"""What new data takes over from earlier data: its settings and, for a click log, its fields."""

from collections.abc import Iterator, Mapping
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Field, Schema
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.formats import Plan
from rec_dist.preparation.sequences.settings import HistorySettings
from rec_dist.preparation.settings import PrepareSettings, SplitSettings

_ADMITTING = ("min_count", "max_ids", "max_waiting")
_ENCODING = ("protocol", "hash_buckets", "dense", "dense_transform", "dense_position")
_READING = ("label", "weight", "time", "session", "group", "date_format", "decimal")
_ROLES = ("categorical", "numeric", "multi", "history", "dates", "ignore")

AnySettings = PrepareSettings | HistorySettings


def settings_like(
    earlier: Earlier, kind: str, settings_type: type[AnySettings], given: Mapping[str, Any]
) -> AnySettings:
    """Those `given` count first. They may repeat how values are encoded, but not change that."""
    schema, recorded = earlier.schema, earlier.schema.prepared_with or {}
    _check_format(earlier, kind, issubclass(settings_type, HistorySettings))
    fixed = {name: recorded.get(name) for name in _ENCODING}
    if not schema.sequences:
        fixed |= {name: getattr(schema.source, name) for name in _READING}
        fixed |= {"time": schema.source.order} if schema.source.order else {}
    inherited = fixed | {name: recorded.get(name) for name in _ADMITTING} | schema.roles | _split(schema, given)
    if schema.graph and not given.get("triples"):  # KGAT's text files leave nothing to choose
        inherited = {}
    elif schema.sequences and not schema.graph:
        inherited |= {"separator": recorded.get("separator")} | ({} if given.get("items") else {"category": None})
    elif not schema.sequences and given.get("split", inherited.get("split")) != "user":
        inherited["user"] = None
    known = {
        name: value for name, value in inherited.items() if value is not None and name in settings_type.model_fields
    }
    settings = settings_type.parse(known | dict(given))
    if "max_ids" in given:
        settings = settings.model_copy(update={"max_ids": recorded.get("max_ids", {}) | vars(settings)["max_ids"]})
    if not earlier.extend:  # in histories, min_count also picks the users
        fixed |= {name: recorded.get(name) for name in _ADMITTING if name != "min_count" or not schema.sequences}
    for name in sorted(given.keys() & fixed.keys()):
        if _spelled(value := getattr(settings, name)) != _spelled(fixed[name]):
            reason = "has no effect without --extend" if name in _ADMITTING else "cannot change with --like"
            raise UserError(f"setting {name}={value} {reason}: {earlier.folder} has {fixed[name] or 'none'}")
    shares = _shares(settings, schema, given)
    if "gap" in given and "ratios" in shares and not any(shares["ratios"][1:]):
        raise UserError(f"setting gap has no effect: like {earlier.folder}, no rows are held out; add --ratios")
    return settings.model_copy(update=shares)


def plan_like(earlier: Earlier, settings: PrepareSettings) -> Plan:
    schema, source = earlier.schema, earlier.schema.source
    for setting, finding in _contradictions(settings, schema.fields):
        raise UserError(f"{setting} cannot change with --like: in {earlier.folder}, {finding}")
    if settings.by_time and not source.timed:
        raise UserError(f"setting split={settings.split} needs times, and {earlier.folder} was prepared without --time")
    user = (getattr(settings, "user", None) or source.group) if settings.split == "user" else None
    if settings.split == "user" and not user:
        raise UserError("setting split=user needs a column of users, named with --user")
    return Plan(source, list(schema.fields), user)


def _check_format(earlier: Earlier, kind: str, of_histories: bool) -> None:
    schema = earlier.schema
    found = "kgat" if schema.graph else "users' histories" if schema.sequences else schema.source.format
    wanted = "users' histories" if of_histories and kind != "kgat" else "table" if kind == "avazu" else kind
    if found != wanted:
        raise UserError(f"--like {earlier.folder} was prepared from {found}, and these files are {kind}")


def _split(schema: Schema, given: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier one, unless what is `given` names another or rules it out."""
    split, ready_made = (schema.prepared_with or {}).get("split"), given.keys() & {"valid", "test"}
    if "split" in given or ("user" in given and not schema.sequences):
        return {}
    if given.keys() & {"cuts", "gap"} and split not in ("time", "time-session"):
        return {}
    cuts_all_rows = split in (("last", "no-valid", "user") if schema.sequences else ("folds",))
    if (ready_made and cuts_all_rows) or (schema.sequences and len(ready_made) == 2):
        return {}
    if "ratios" in given and split in ("folds", "last", "no-valid"):  # these have shares of their own
        return {"split": "random"} if split == "folds" else {}
    return {"split": split}


def _shares(settings: AnySettings, schema: Schema, given: Mapping[str, Any]) -> dict[str, Any]:
    """The seed, gap and ratios, where they still apply. Cuts and ready-made splits were the earlier rows' own."""
    recorded = schema.prepared_with or {}
    if not isinstance(settings, SplitSettings) or "seed" not in recorded:
        return {}
    ratios = tuple(recorded["ratios"])
    shares = {"seed": recorded["seed"]} | ({"gap": recorded["gap"]} if settings.by_time else {})
    ready_made = any(part.rows and not share for part, share in zip(schema.splits.values(), ratios, strict=True))
    if schema.graph and not given.get("triples"):  # test.txt always is
        ready_made = bool(ratios[2] or (schema.splits["valid"].rows and not ratios[1]))
    if not (ready_made or given.keys() & {"cuts", "valid", "test"} or settings.split in ("folds", "last", "no-valid")):
        shares["ratios"] = ratios
    return {name: value for name, value in shares.items() if name not in given and value != getattr(settings, name)}


def _contradictions(settings: PrepareSettings, fields: tuple[Field, ...]) -> Iterator[tuple[str, str]]:
    by_column = {_spelled(field.raw_column): field for field in fields}
    for role in _ROLES:
        for name in (name for name in getattr(settings, role, ()) if "*" not in name):
            field = by_column.get(_spelled(name)) or by_column.get(_spelled(name.partition("=")[0]))
            if (found := _role(field)) != role:
                yield f"--{role} {name}", f"that column's role is {found}"
    for group in getattr(settings, "share", ()):
        if len({field.table if (field := by_column.get(_spelled(name))) else name for name in group}) > 1:
            yield f"--share {','.join(group)}", "they do not share a table"
    separator = getattr(settings, "separator", None)
    for field in (field for field in fields if field.multi and separator not in (None, field.separator)):
        yield f"--separator {separator}", f"{field.raw_column} has {field.separator or 'none'}"


def _role(field: Field | None) -> str:
    if not field:
        return "ignore"
    if field.multi:
        return "history" if field.history else "multi"
    return "dates" if isinstance(field.part, str) else "categorical" if field.kind == "category" else "numeric"


def _spelled(value: object) -> object:
    """As columns are matched."""
    return value.strip().casefold() if isinstance(value, str) else value
