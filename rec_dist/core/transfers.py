"""A batch's way to its device, on which neither the host nor a GPU waits for the other."""

from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_sources = WeakTensorKeyDictionary()


def on_device(array: NDArray[Any], device: torch.device) -> Tensor:
    source = torch.from_numpy(array)
    if device.type == "cpu":
        return source
    moved = _streamed(source, device) if device.type == "cuda" else source.to(device, non_blocking=True)
    _sources[moved] = source
    return moved


def on_host(tensor: Tensor) -> Tensor:
    """Its values in the host's memory. If it is, or is a view of, what `on_device` made, no GPU is asked for them."""
    whole = tensor if tensor._base is None else tensor._base
    if tensor.is_cpu or whole not in _sources:
        return tensor.cpu()
    laid_out_alike = torch.empty_strided(whole.shape, whole.stride(), dtype=whole.dtype).copy_(_sources[whole])
    return laid_out_alike.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _streamed(source: Tensor, device: torch.device) -> Tensor:
    """From pinned memory and on a stream of its own, so that the copy overlaps the steps that are still queued."""
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        moved = source.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    moved.record_stream(computing)
    return moved


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
