"""What tells one preparation of data from another, in words."""

from collections.abc import Iterator
from typing import Any

from rec_dist.core.schema import Schema

_MOST_NAMED = 4
_IN_WORDS = {
    "vocabulary_crc32": "another vocabulary",
    "identity": "other rows",
    "shards": "other content",
    "provenance": "other provenance",
}


def data_difference(now: Schema, before: Schema) -> str:
    found = list(_differences(_outline(now), _outline(before), ""))
    return "; ".join(found[:_MOST_NAMED]) + (f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED))


def _outline(schema: Schema) -> dict[str, Any]:
    """Likely causes first, and then their effects."""
    rest = schema.model_dump(mode="json")
    settings, splits, fields = rest.pop("prepared_with") or {}, rest.pop("splits"), rest.pop("fields")
    return (
        {"the preparation": settings, "the fields": [field["name"] for field in fields]}
        | {f"split {name}": {"rows": schema.splits[name].rows} | split for name, split in splits.items()}
        | {f"field {field['name']}": field for field in fields}
        | rest
    )


def _differences(now: dict[str, Any], before: dict[str, Any], owner: str) -> Iterator[str]:
    for key in now | before:
        new, old = now.get(key), before.get(key)
        if new == old:
            continue
        if isinstance(new, dict) and isinstance(old, dict):
            found = _differences(new, old, f"{owner} {key}".strip())
            yield from found if key == "the preparation" else [next(found, f"{key} has other keys")]
        elif isinstance(new, dict) or isinstance(old, dict):
            yield f"{owner} {key} is {'new' if new else 'missing'}".strip()
        elif key in _IN_WORDS:
            yield f"{owner} has {_IN_WORDS[key]}"
        elif len(f"{new}{old}") > 80:
            yield f"{owner} has other {key}" if owner else f"{key} differ"
        else:
            yield f"{owner} has {key}={new}, not {old}" if owner else f"{key}: {new}, not {old}"
