from torch import Tensor, dtype, float32
from torch.compiler import is_exporting


def suits_cpu_kernel(x: Tensor, *also: dtype) -> bool:
    """Whether numba kernels may take it. Import them only then, so that a GPU machine needs no numba."""
    return x.is_cpu and x.dtype in (float32, *also) and not is_exporting()
