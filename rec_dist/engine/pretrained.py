"""Vectors by raw id, from a file or a frame, matched with the rows of the tables that are to start from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Report
from rec_dist.core.schema import Field, Source
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location, locate, open_output
from rec_dist.data.graphs import load_nodes
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.engine.freezing import frozen_tables
from rec_dist.engine.job import Job
from rec_dist.engine.room import tables_of
from rec_dist.preparation.blocks import Block, NameIndex
from rec_dist.preparation.cells import as_number_arrays, as_numbers, as_present_tokens, refuse
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.frames import Frame
from rec_dist.preparation.parsing import read_blocks
from rec_dist.preparation.roles import is_row_numbers

VECTORS_FILE = "pretrained.parquet"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Pretrained:
    field: Field
    source: RawFiles | Frame

    def blocks(self) -> Iterator[Block]:
        if isinstance(self.source, Frame):
            return self.source.blocks(self.source.names)
        return read_blocks(self.source, Source(format="table"), None)


def planned_vectors(job: Job, given: Mapping[str, Any]) -> list[Pretrained]:
    """Each is a path, a frame, or a mapping from raw ids to vectors."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise UserError("vectors: expected them by field, as in vectors={'item': 'items.parquet'}")
    if not given:
        return []
    if not tables_of(job).dim:
        raise UserError(f"--vectors has no effect on {job.recipe.model}, which has no vectors")
    fields = {field.name: field for field in job.recipe.seen(job.schema).embedded}
    if job.schema.graph:
        fields = {name: job.schema.named_fields[name] for name in ("user", "item", "entity")}
    usable = {name: field for name, field in fields.items() if field.kind == "category" and field.has_vocabulary}
    for name in given.keys() & fields.keys() - usable.keys():
        raise UserError(f"--vectors {name}: the field is hashed or numeric, and so has no row for each raw id")
    refuse_unknown(given, usable, "field for --vectors")
    if len({usable[name].table for name in given}) < len(given):
        raise UserError("--vectors names two fields that share a table: one of them is enough")
    return [Pretrained(usable[name], _source(name, source)) for name, source in given.items()]


def check_frozen(job: Job, vectors: list[Pretrained], is_new: bool) -> None:
    frozen = frozen_tables(job)
    if frozen and not tables_of(job).dim:
        raise UserError(f"setting freeze has no effect on {job.recipe.model}, which has no vectors")
    if frozen and job.recipe.train.table_precision != "fp32":
        raise UserError("setting freeze needs table_precision=fp32, as fp16 would round the frozen vectors")
    for table in frozen - {_table(job, given.field) for given in vectors} if is_new and not job.start else ():
        raise UserError(f"setting freeze would keep the vectors of {table} random: add --vectors or --init")


def frozen_notes(job: Job, vectors: Sequence[Pretrained]) -> Iterator[str]:
    """Where `vectors` are given, their own note tells."""
    for table in sorted(frozen_tables(job) - {_table(job, given.field) for given in vectors}):
        if job.start and (new := tables_of(job).sizes[table] - job.start.tables[table].rows):
            yield f"warning: {table} is frozen, so its {new:,} new ids keep random vectors: add --vectors"


def write_vectors(path: Location, job: Job, vectors: Sequence[Pretrained], report: Report) -> None:
    """Workers read this, and so need neither the vocabularies nor the user's files."""
    dim = tables_of(job).dim
    layout = pa.schema({"table": pa.string(), "row": pa.int32(), "vector": pa.list_(pa.float32(), dim)})
    with (
        open_output(path) as sink,
        pq.ParquetWriter(sink, layout, use_dictionary=["table"], write_page_checksum=True) as writer,
    ):
        for given in vectors:
            for rows, numbers in _matched(job, given, dim, report):
                if len(rows):
                    lists = pa.FixedSizeListArray.from_arrays(numbers.ravel(), dim)
                    writer.write_table(
                        pa.table([pa.repeat(_table(job, given.field), len(rows)), rows, lists], schema=layout)
                    )


def _matched(job: Job, given: Pretrained, dim: int, report: Report) -> Iterator[tuple[NDArray[np.int32], Floats]]:
    field, vocabulary = given.field, Vocabulary(load_vocabulary(job.data, given.field))
    rows, is_frozen = _rows(job, field), _table(job, field) in frozen_tables(job)
    learnt = np.zeros(len(rows), np.bool_)
    if job.start and not is_frozen:
        carried = job.start.tables[_table(job, field)]
        learnt = np.isin(rows, carried.overlap(0, 2**31, 0, 2**31)[1])
    found, unknown = np.zeros(len(rows), np.bool_), 0
    for block in given.blocks():
        column, tokens, numbers = _parsed(block, field, dim)
        ids = vocabulary.known_ids(tokens)
        repeated = np.ones(len(ids), np.bool_)
        repeated[np.unique(ids, return_index=True)[1]] = False
        block.convert({column: tokens}, column, _refuse_repeats, (ids > 0) & (repeated | found[ids]))
        found[ids], unknown = True, unknown + int(np.count_nonzero(ids == 0))
        used = (rows[ids] > 0) & ~learnt[ids]
        yield rows[ids[used]], numbers[used]
    covered, total = np.count_nonzero(found & (rows > 0)), np.count_nonzero(rows)
    if not covered:
        example = f", such as {vocabulary.values[0].as_py()!r}" if len(vocabulary.values) else ""
        raise UserError(f"--vectors {field.name}: none is for an id of {job.data}{example}")
    notes = [f"vectors for {field.name}: {covered:,} of its {total:,} ids have one ({covered / total:.1%})"]
    notes += [f"{unknown:,} are for ids that the data lacks"] * bool(unknown)
    kept = np.count_nonzero(found & learnt & (rows > 0))
    notes += [f"{kept:,} ids keep what the earlier run has learnt"] * bool(kept)
    notes += ["the others stay as they start, since the table is frozen"] * bool(is_frozen and covered < total)
    report(Message("; ".join(notes)))


def _refuse_repeats(tokens: pa.Array, repeats: NDArray[np.bool_]) -> None:
    refuse(repeats, tokens, "the id {} has a vector already")


def _parsed(block: Block, field: Field, dim: int) -> tuple[str, pa.Array, Floats]:
    """The column of ids, its tokens, and their vectors: one column of arrays, or a column for each number."""
    index, names = NameIndex(block.names), [name for name in block.names if name and not is_row_numbers(name)]
    column = [*index.matching("id"), *index.matching(field.raw_column), *names, "id"][0]
    others = index.matching("vector") or [name for name in names if name != column]
    if len(others) not in (1, dim):
        raise UserError(
            f"{block.header_place}: expected a column of ids, then one of arrays or {dim} of numbers, as the model's "
            f"vectors are so long, but found {len(others)}"
        )
    cells = block.read([column, *others])
    parts = [block.convert(cells, name, _as_numbers, dim // len(others), len(others) == 1) for name in others]
    return column, block.convert(cells, column, as_present_tokens), np.hstack(parts, dtype=np.float32)


def _as_numbers(cells: pa.Array, width: int, are_arrays: bool) -> NDArray[np.float64]:
    numbers = as_number_arrays(cells, width) if are_arrays else as_numbers(cells)[:, None]
    refuse(np.isnan(numbers).any(1), cells, "a number of the vector is missing")
    return numbers


def _source(name: str, source: Any) -> RawFiles | Frame:
    if isinstance(source, str | Path):
        return RawFiles.find([locate(source)])
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    elif isinstance(source, Mapping):
        vectors = [vector.tolist() if hasattr(vector, "tolist") else vector for vector in source.values()]
        source = {"id": list(source), "vector": vectors}
    return Frame(source, f"the vectors of {name}")


def _table(job: Job, field: Field) -> str:
    return "node" if job.schema.graph else field.table


def _rows(job: Job, field: Field) -> NDArray[np.int32]:
    """By id, its row in the table, or 0 if it has none of its own."""
    if job.schema.graph and field.name != "entity":
        return load_nodes(job.data, job.schema)[field.name == "item"]
    return np.arange(field.size, dtype=np.int32) % np.int32(field.size - 1)
