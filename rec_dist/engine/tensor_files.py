"""Weights and optimizer state as safetensors, in a form that does not depend on the back end or the sharding.

A table is stored as rectangles named `values|accumulators|momenta/FIRST_ROW/FIRST_COLUMN/TABLE`.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Embeddings, TableShard
from rec_dist.engine.network import Network

_FILE_BYTES = 64 << 20  # bounds the memory that saving and loading take

Optimizers = dict[str, torch.optim.Optimizer]  # by phase


class NotFiniteError(ArithmeticError):
    pass


def save_tables(folder: Path, embeddings: Embeddings, ranks: Ranks) -> None:
    """Write this rank's shards. The first rank writes those that all hold."""
    pieces: dict[str, Tensor] = {}
    files = 0
    for shard in embeddings.shards():
        if shard.replicated and not ranks.is_first:
            continue
        for part, tensor in _parts(shard):
            step = max(1, _FILE_BYTES // tensor[0].nbytes)
            for row in range(0, len(tensor), step):
                if sum(piece.nbytes for piece in pieces.values()) >= _FILE_BYTES:
                    _save(pieces, folder / f"tables-{ranks.rank}-{files}.safetensors")
                    pieces, files = {}, files + 1
                pieces[f"{part}/{shard.first_row + row}/{shard.first_column}/{shard.table}"] = tensor[row : row + step]
    if pieces:
        _save(pieces, folder / f"tables-{ranks.rank}-{files}.safetensors")


def load_tables(folder: Path, embeddings: Embeddings, with_states: bool = True) -> None:
    """Fill this rank's shards from whichever stored rectangles overlap them."""
    wanted = defaultdict(list)
    for shard in embeddings.shards():
        for part, tensor in _parts(shard if with_states else replace(shard, states={})):
            wanted[part, shard.table].append((shard, tensor))
    unfilled = sum(tensor.numel() for targets in wanted.values() for _, tensor in targets)
    for path in folder.glob("tables-*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (not a dict)
                part, first_row, first_column, table = name.split("/", 3)
                rows, columns = file.get_slice(name).get_shape()
                for shard, tensor in wanted[part, table]:
                    from_rows, to_rows = _overlap(int(first_row), rows, shard.first_row, tensor.shape[0])
                    from_columns, to_columns = _overlap(int(first_column), columns, shard.first_column, tensor.shape[1])
                    if (target := tensor[to_rows, to_columns]).numel():
                        unfilled -= target.copy_(_read(file, name)[from_rows, from_columns]).numel()
    if unfilled:
        raise ValueError("some of the tables are missing")


def save_dense(folder: Path, network: Network, optimizers: Optimizers) -> None:
    _save(network.task.state_dict(), folder / "dense.safetensors")
    states = {
        f"{phase}/{key}/{name}": value
        for phase, optimizer in optimizers.items()
        for name, parameter in network.parameters().items()
        for key, value in optimizer.state.get(parameter, {}).items()
    }
    _save(states, folder / "optimizer.safetensors")


def load_dense(folder: Path, network: Network, optimizers: Optimizers | None) -> None:
    network.task.load_state_dict(_load(folder / "dense.safetensors"))
    if optimizers:
        parameters = network.parameters()
        for stored_name, value in _load(folder / "optimizer.safetensors").items():
            phase, key, name = stored_name.split("/")
            optimizers[phase].state[parameters[name]][key] = value.to(parameters[name].device, copy=True)


def _parts(shard: TableShard) -> Iterable[tuple[str, Tensor]]:
    return ({"values": shard.values} | shard.states).items()


def _overlap(source_start: int, source_length: int, target_start: int, target_length: int) -> tuple[slice, slice]:
    start = max(source_start, target_start)
    stop = max(start, min(source_start + source_length, target_start + target_length))
    return slice(start - source_start, stop - source_start), slice(start - target_start, stop - target_start)


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    # A sum is finite only if its terms are, and takes no memory.
    if not all(tensor.sum().isfinite() for tensor in tensors.values()):
        raise NotFiniteError
    copies = {name: t.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}
    save_file(copies, path, metadata={name: _checksum(tensor) for name, tensor in copies.items()} or None)


def _load(path: Path) -> dict[str, Tensor]:
    with safe_open(path, "pt") as file:
        return {name: _read(file, name) for name in file.keys()}  # noqa: SIM118 (not a dict)


def _read(file: Any, name: str) -> Tensor:
    tensor = file.get_tensor(name)
    if (file.metadata() or {}).get(name) != _checksum(tensor):
        raise ValueError(f"{name} fails its checksum")
    return tensor


def _checksum(tensor: Tensor) -> str:
    return f"{zlib.crc32(tensor.numpy().data):08x}"
