"""Looks in prepared data for what would make held-out scores too good."""

from rec_dist.auditing.clicks import audit_clicks
from rec_dist.auditing.sequences import audit_sequences
from rec_dist.core.findings import Audit, Finding, Note
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location


def audit_data(folder: Location, schema: Schema) -> Audit:
    results = list((audit_sequences if schema.sequences else audit_clicks)(folder, schema))
    return Audit(
        split=schema.split_name,
        timed=bool(schema.sequences) or schema.source.timed,
        findings=tuple(result for result in results if isinstance(result, Finding)),
        notes=tuple(result for result in results if isinstance(result, Note)),
    )
