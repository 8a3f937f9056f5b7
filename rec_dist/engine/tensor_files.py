"""Weights and optimizer state as safetensors, in a form that does not depend on the back end or the sharding.

A table is stored as rectangles named `values|accumulators|momenta/FIRST_ROW/FIRST_COLUMN/TABLE`.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from rec_dist.core.ranks import Ranks
from rec_dist.core.records import Record
from rec_dist.core.storage import Location, write_durably
from rec_dist.core.tensor_headers import header_of
from rec_dist.data.histories import Ints
from rec_dist.embeddings.base import Embeddings
from rec_dist.engine.network import Network
from rec_dist.engine.optimizers import DenseOptimizer
from rec_dist.engine.row_maps import RowMap

# These two bound the memory that saving and loading take.
_FILE_BYTES = 16 << 20
_FILES_AT_ONCE = 4
_DENSE, _OPTIMIZER = "dense.safetensors", "optimizer.safetensors"

Optimizers = dict[str, DenseOptimizer]  # by phase
Tensors = dict[str, Tensor]
Contents = dict[str, Tensors]  # by file


class NotFiniteError(ArithmeticError):
    pass


class DamageError(ValueError):
    pass


class StoredFile(Record):
    bytes: int
    crc32: int
    rectangles: dict[str, tuple[int, int]] = {}  # noqa: RUF012 (pydantic copies it)


Files = Mapping[str, StoredFile]


def own_contents(network: Network, optimizers: Optimizers) -> Contents:
    """Views of what this rank is to save. The first rank saves what all hold."""
    files = enumerate(_table_files(network.embeddings, network.ranks))
    contents = {f"tables-{network.ranks.rank}-{number}.safetensors": pieces for number, pieces in files}
    if network.ranks.is_first:
        contents[_DENSE] = network.task.state_dict()
        contents[_OPTIMIZER] = {
            f"{phase}/{key}/{name}": value
            for phase, optimizer in optimizers.items()
            for name, parameter in network.parameters().items()
            for key, value in optimizer.state.get(parameter, {}).items()
        }
    return contents


def _table_files(embeddings: Embeddings, ranks: Ranks) -> Iterator[Tensors]:
    """A file has only values or only states, and is for one rank or for all, so that none reads much in vain."""
    filling: dict[tuple[bool, bool], Tensors] = defaultdict(dict)
    for shard in embeddings.shards():
        for part, tensor in shard.parts.items() if ranks.is_first or not shard.replicated else ():
            kind, step = (part == "values", shard.replicated), max(1, _FILE_BYTES // tensor[0].nbytes)
            for row in range(0, len(tensor), step):
                piece = tensor[row : row + step]
                if filling[kind] and piece.nbytes + sum(held.nbytes for held in filling[kind].values()) > _FILE_BYTES:
                    yield filling.pop(kind)
                filling[kind][f"{part}/{shard.first_row + row}/{shard.first_column}/{shard.table}"] = piece
    yield from filling.values()


def write_contents(folder: Location, contents: Contents) -> dict[str, StoredFile]:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(_FILES_AT_ONCE, "saver") as pool:
        return dict(zip(contents, pool.map(lambda name: _write(folder / name, contents[name]), contents), strict=True))


def _write(path: Location, tensors: Tensors) -> StoredFile:
    """The library would copy each tensor twice, and hold the GIL meanwhile."""
    entries, chunks = {}, []
    for name, view in sorted(tensors.items(), key=lambda item: -item[1].element_size()):  # so that all are aligned
        tensor = view.detach().cpu().contiguous()
        if not tensor.sum(dtype=torch.float32).isfinite():  # as a sum is only if its terms are
            raise NotFiniteError
        entries[name] = str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.nbytes
        chunks.append(tensor.view(-1).view(torch.uint8).numpy().data)
    chunks.insert(0, memoryview(header_of(entries, alignment=8)))
    crc32 = 0
    for chunk in chunks:
        crc32 = zlib.crc32(chunk, crc32)
    write_durably(path, *chunks)
    shapes = {} if path.name in (_DENSE, _OPTIMIZER) else {name: tuple(piece.shape) for name, piece in tensors.items()}
    return StoredFile.model_validate({"bytes": sum(map(len, chunks)), "crc32": crc32, "rectangles": shapes})


def load_tables(
    folder: Location,
    files: Files,
    embeddings: Embeddings,
    with_states: bool,
    maps: Mapping[str, RowMap] | None = None,
    factors: Mapping[str, float] | None = None,
) -> None:
    """Fill this rank's shards, reading only the files whose rectangles overlap them.

    Another run's rows go where the tables' `maps` say, and its states are multiplied by their `factors`.
    """
    wanted, unfilled = defaultdict(list), 0
    for shard in embeddings.shards():
        for part, tensor in (shard if with_states else replace(shard, states={})).parts.items():
            wanted[part, shard.table].append((shard, tensor))
            rows = maps[shard.table].reaches(shard.first_row, len(tensor)) if maps else len(tensor)
            unfilled += rows * tensor.shape[1]
    for file_name, stored in files.items():
        pieces = None
        for name, (rows, columns) in stored.rectangles.items():
            part, first_row, first_column, table = name.split("/", 3)
            for shard, tensor in wanted[part, table]:
                overlap = maps[table].overlap if maps else _overlap
                from_rows, to_rows = overlap(int(first_row), rows, shard.first_row, tensor.shape[0])
                from_columns, to_columns = _overlap(int(first_column), columns, shard.first_column, tensor.shape[1])
                if not (_length(from_rows) and _length(from_columns)):
                    continue
                pieces = pieces or _read(folder, files, file_name)
                if name not in pieces or pieces[name].shape != stored.rectangles[name]:
                    raise DamageError(f"{file_name} lacks {name}")
                cells = pieces[name][from_rows, from_columns]
                tensor[to_rows, to_columns] = (cells * factors[part] if factors and part in factors else cells).to(
                    tensor
                )
                unfilled -= cells.numel()
    if unfilled:
        raise DamageError("some of the tables are missing")


def load_dense(folder: Location, files: Files, network: Network, optimizers: Optimizers | None) -> None:
    network.task.load_state_dict(stored_dense(folder, files))
    if optimizers:
        parameters = network.parameters()
        for optimizer in optimizers.values():
            optimizer.state.clear()  # of any damaged checkpoint that was tried first
        for phase, key, name, value in stored_optimizers(folder, files):
            optimizers[phase].state[parameters[name]][key] = value.to(parameters[name].device, copy=True)


def stored_dense(folder: Location, files: Files) -> Tensors:
    return _read(folder, files, _DENSE)


def stored_optimizers(folder: Location, files: Files) -> Iterator[tuple[str, str, str, Tensor]]:
    """Each state with its phase, its key, and its parameter's name."""
    for stored_name, value in _read(folder, files, _OPTIMIZER).items():
        phase, key, name = stored_name.split("/")
        yield phase, key, name, value


def verified(folder: Location, files: Files, name: str) -> bytes:
    if name not in files:
        raise DamageError(f"{name} is not in the index")
    content = (folder / name).read_bytes()
    if len(content) != files[name].bytes:
        raise DamageError(f"{name} has {len(content):,} bytes, not {files[name].bytes:,}")
    if zlib.crc32(content) != files[name].crc32:
        raise DamageError(f"{name} fails its checksum")
    return content


def _read(folder: Location, files: Files, name: str) -> Tensors:
    return safetensors.torch.load(verified(folder, files, name))


def _length(places: slice | Ints) -> int:
    return int(places.stop - places.start) if isinstance(places, slice) else len(places)


def _overlap(source_start: int, source_length: int, target_start: int, target_length: int) -> tuple[slice, slice]:
    start = max(source_start, target_start)
    stop = max(start, min(source_start + source_length, target_start + target_length))
    return slice(start - source_start, stop - source_start), slice(start - target_start, stop - target_start)
