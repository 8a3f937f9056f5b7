"""Matrix products: how many operations a step spends on them, and how fast a device can do them."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rec_dist.layers.matmul import matmul

# For each product, the positions of its factors among the arguments. The second's last side is the result's.
_FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "addmm_": (1, 2), "baddbmm": (1, 2), "baddbmm_": (1, 2)}
_SIDES = {"cpu": 1536, "cuda": 8192}
_TRIES = 6


class _Counter(TorchDispatchMode):
    """torch's own counter knows neither oneDNN's products nor those in place."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in _FACTORS:
            left, right = (args[n] for n in _FACTORS[name])
            self.flops += 2 * left.numel() * right.shape[-1]
        elif name == "_linear_pointwise":
            self.flops += 2 * args[0].numel() * args[1].shape[0]
        elif name == "mkldnn_linear_backward_weights":
            self.flops += 2 * args[0].numel() * args[1].shape[-1]
        return func(*args, **kwargs or {})


def flops_of(work: Callable[[], object]) -> int:
    """Products inside a fused kernel, as those of attention, are not seen."""
    counter = _Counter()
    with counter:
        work()
    return counter.flops


def product_rate(device: torch.device, bf16: bool) -> float:
    """Operations per second in the quickest of a few large products."""
    side = _SIDES[device.type]
    left, right = torch.randn(2, side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)

    def seconds() -> float:
        start = time.perf_counter()
        matmul(left, right.T)[0, 0].item()  # waits for a GPU
        return time.perf_counter() - start

    return 2 * side**3 / min(seconds() for _ in range(_TRIES))
