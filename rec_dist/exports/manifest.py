"""What an export holds, and how its graph is fed."""

import zlib
from pathlib import Path
from typing import Literal

from rec_dist.core.records import Record, RecordFile
from rec_dist.transforms import Derivation

GRAPH, WEIGHTS, INDEX = "model.onnx", "weights.safetensors", "items.faiss"
VECTOR_FILES = "vectors/{}.parquet"

Precision = Literal["fp32", "fp16", "int8"]


class Inputs(Record):
    """The fields that the graph takes, by name and in order."""

    single: tuple[str, ...] = ()  # the columns of `ids` and `scales`
    raw: tuple[str, ...] = ()  # the columns of `raw`
    lists: tuple[str, ...] = ()  # each has inputs of its own
    scaled: tuple[str, ...] = ()  # those whose table rows are multiplied by a number


class TableRows(Record):
    """Where a table lies in the matrices that hold them all: id n is row `first + n`."""

    first: int
    count: int


class Manifest(RecordFile):
    file_name = "export.json"
    folder_kind = "an export"

    model: str
    precision: Precision
    tables: dict[str, TableRows]
    inputs: Inputs | None  # None for a model that is its vectors alone
    derivation: Derivation
    diversity: float
    crc32: dict[str, int]  # by file


def checksum(path: Path) -> int:
    crc32 = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc32 = zlib.crc32(chunk, crc32)
    return crc32
