"""Where each prepared row came from. Every shard has a file of this beside it, row for row, which training skips."""

import pyarrow as pa

from rec_dist.core.schema import FINGERPRINT, GROUP, ROW, SESSION, TIME, Source

_FOLDER = "provenance"
PROVENANCE_FILES = f"{_FOLDER}/*.parquet"


def provenance_layout(source: Source) -> pa.Schema:
    types = {ROW: pa.int64(), FINGERPRINT: pa.int64()}
    types |= {TIME: pa.float64()} if source.timed else {}
    types |= {GROUP: pa.int64()} if source.group else {}
    types |= {SESSION: pa.int32()} if source.session else {}
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])


def provenance_name(split: str, number: int) -> str:
    return f"{_FOLDER}/{split}-{number:05}.parquet"
