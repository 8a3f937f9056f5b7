"""Vocabulary files: row `n` of the one column, counted from 1, holds the raw value of id `n`."""

import hashlib
import re
import zlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Field
from rec_dist.core.storage import Location
from rec_dist.data.shards import store

_FOLDER = "vocabularies"
VOCABULARY_FILES = f"{_FOLDER}/*.parquet"


def save_vocabulary(folder: Location, field: Field, values: pa.Array) -> int:
    """Return the file's checksum, for the schema."""
    pq.write_table(pa.table({"value": values}), sink := pa.BufferOutputStream(), use_dictionary=False)
    return store(_path(folder, field), sink)


def load_vocabulary(folder: Location, field: Field) -> pa.Array:
    return pq.ParquetFile(pa.BufferReader(_read(folder, field))).read()["value"].combine_chunks()


def copy_vocabularies(source: Location, target: Location, fields: Sequence[Field]) -> None:
    (target / _FOLDER).mkdir(exist_ok=True)
    for field in fields:
        if field.has_vocabulary and not field.shares:
            _path(target, field).write_bytes(_read(source, field))


def _read(folder: Location, field: Field) -> bytes:
    path = _path(folder, field)
    content = path.read_bytes()
    if zlib.crc32(content) != field.vocabulary_crc32:
        raise UserError(f"{path} is damaged: its checksum is not the one in schema.json")
    return content


def _path(folder: Location, field: Field) -> Location:
    return folder / vocabulary_file(field)


def vocabulary_file(field: Field) -> str:
    return f"{_FOLDER}/{file_name(field)}"


def file_name(field: Field) -> str:
    """A column may be named anything, so only plain names become file names as they are."""
    stem = re.sub(r"[^A-Za-z0-9_]", "_", field.table)[:64]
    if stem != field.table:
        stem += "-" + hashlib.sha256(field.table.encode()).hexdigest()[:12]
    return f"{stem}.parquet"
