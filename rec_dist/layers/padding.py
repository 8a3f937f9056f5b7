import torch
from torch import Tensor, nn


def padded(entries: Tensor, lengths: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """Each list's last `longest` entries, then zeros, and which places are real.

    [ids, width] and [batch] -> [batch, longest, width] and [batch, longest]
    """
    kept, places = lengths.clamp(max=longest), torch.arange(longest, device=lengths.device)
    real = places < kept[:, None]
    sources = ((lengths.cumsum(0) - kept)[:, None] + places + 1) * real
    return nn.functional.embedding(sources, nn.functional.pad(entries, (0, 0, 1, 0))), real
