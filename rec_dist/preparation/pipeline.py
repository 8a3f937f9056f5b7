"""Raw files of any format to prepared and audited data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rec_dist.core.errors import UserError
from rec_dist.core.findings import Audit
from rec_dist.core.machine import keep_heap
from rec_dist.core.outputs import check_replaceable, staged_folder
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import SPLITS, Schema
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location, is_inside
from rec_dist.data.provenance import PROVENANCE_FILES
from rec_dist.data.vocabularies import VOCABULARY_FILES
from rec_dist.preparation.click_logs import prepare_clicks
from rec_dist.preparation.crews import Hire, own_process
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.formats import FORMATS, Plan
from rec_dist.preparation.inheriting import plan_like, settings_like
from rec_dist.preparation.sequences.pipeline import SEQUENCE_FILES, SEQUENCE_FORMATS, prepare_sequences
from rec_dist.preparation.sequences.settings import HistorySettings
from rec_dist.preparation.splits import TRAIN
from rec_dist.preparation.waiting import WAITING_FILES

_SHARD_FILES = [f"{split}/[0-9]*.parquet" for split in SPLITS]
_OWN_FILES = [Audit.file_name, VOCABULARY_FILES, WAITING_FILES, PROVENANCE_FILES, *_SHARD_FILES, *SEQUENCE_FILES]


def prepare(
    kind: str,
    paths: Sequence[Location],
    out: Location,
    values: Mapping[str, Any],
    earlier: Earlier | None,
    overwrite: bool,
    hire: Hire | None,
    audit: Callable[[Location, Schema], Audit],
    report: Report,
) -> Schema:
    """In this process, unless there is a crew to `hire`."""
    refuse_unknown([kind], [*FORMATS, *SEQUENCE_FORMATS], "format")
    if hire and kind in SEQUENCE_FORMATS:
        raise UserError(
            f"--workers and --address are for click logs: {kind} is prepared in one process, on its threads"
        )
    settings_type = FORMATS[kind].settings if kind in FORMATS else SEQUENCE_FORMATS[kind]
    settings = settings_like(earlier, kind, settings_type, values) if earlier else settings_type.parse(values)
    inputs = [RawFiles.find(names) for names in (paths, *settings.other_inputs)]
    _check_inputs(inputs, out)
    check_replaceable(out, overwrite, Schema.file_name, _OWN_FILES)
    keep_heap()
    with staged_folder(out, Schema.file_name) as folder:
        if isinstance(settings, HistorySettings):
            schema = prepare_sequences(inputs, folder, settings, earlier, report)
        else:
            plan = plan_like(earlier, settings) if earlier else FORMATS[kind].plan(inputs[TRAIN], settings, report)
            _refuse_idle(values, plan)
            schema = prepare_clicks(inputs, folder, plan, settings, earlier, hire or own_process, report)
        schema.save(folder)
        audited = audit(folder, schema)
        audited.save(folder)
        check_replaceable(out, overwrite, Schema.file_name, _OWN_FILES)  # again, as hours may have passed
    if earlier and earlier.extend:
        report(Message(_growth(earlier.schema, schema)))
        if _counts_again(earlier.schema, schema):
            report(Message(f"warning: {earlier.folder} had the same training rows, which may now count twice"))
    report(Message(f"audit: {audited.verdict}" + f"; see `rec-dist audit {out}`" * bool(audited.findings)))
    return schema


def _growth(before: Schema, now: Schema) -> str:
    sizes = {name: field.size for name, field in before.named_fields.items()}
    fields = [
        f for f in now.named_fields.values() if not f.shares and (now.graph or not now.sequences or f.name != "user")
    ]
    grown = [f"{field.name} +{count:,}" for field in fields if (count := field.size - sizes.get(field.name, 2))]
    return f"new ids: {', '.join(grown) or 'none'}"


def _counts_again(before: Schema, now: Schema) -> bool:
    """As when a day's command is repeated in place. Histories tell what they have counted by its time."""
    old, new = before.splits["train"], now.splits["train"]
    same_rows = (old.identity, old.period) == (new.identity, new.period) and not old.contradicts(new)
    return bool(same_rows and before.waiting and not (now.sequences and new.period))


def _check_inputs(inputs: Sequence[RawFiles], out: Location) -> None:
    if not inputs[TRAIN].named:
        raise UserError("no input files")
    seen = set()
    for path in (path for files in inputs for path in files.paths):
        if path.resolve() in seen:
            raise UserError(f"{path} is given twice, which would count its rows twice")
        if is_inside(path, out):
            raise UserError(f"{path} lies inside --out {out}: choose another folder")
        seen.add(path.resolve())
    for name in (name for files in inputs for name, _ in files.named):
        if is_inside(out, name):
            raise UserError(f"--out {out} lies inside the input {name}: choose another folder")


def _refuse_idle(values: Mapping[str, Any], plan: Plan) -> None:
    """Such a setting most often means that a column did not get the role that the user had in mind."""
    fields, timed = plan.fields, plan.source.time is not None
    numbers = any(field.kind != "category" for field in fields)
    dates = any(isinstance(field.part, str) for field in fields)
    vocabularies = any(field.has_vocabulary for field in fields)
    needs = {
        "min_count": ("has a vocabulary", vocabularies),
        "max_ids": ("has a vocabulary", vocabularies),
        "max_waiting": ("has a vocabulary", vocabularies),
        "hash_buckets": ("is categorical", any(field.hashed for field in fields)),
        "separator": ("is a list", any(field.multi for field in fields)),
        "date_format": ("is a date", dates or timed),
        "decimal": ("is numeric", numbers or timed or plan.source.weight),
        "dense": ("is numeric", numbers or values.get("dense") == "drop"),
        "dense_transform": ("is numeric", numbers),
        "dense_position": ("is numeric", numbers),
    }
    for name, (need, met) in needs.items():
        if values.get(name) and not met:
            raise UserError(f"setting {name} has no effect: with these settings no field {need}")
