import subprocess
import sys

import pytest
import torch

from rec_dist.core.batch import Rows
from rec_dist.embeddings import cpu_kernels, torch_kernels
from rec_dist.embeddings.base import ADAGRAD_EPSILON


@pytest.mark.parametrize("kernels", [cpu_kernels, torch_kernels], ids=["numba", "torch"])
@pytest.mark.parametrize("adagrad", [True, False])
@pytest.mark.parametrize(("dim", "batch"), [(0, 5), (1, 1), (6, 33), (16, 700), (40, 64)])
def test_kernels_equal_a_dense_embedding(kernels, adagrad, dim, batch):
    torch.manual_seed(dim)
    sizes, offsets = [1, 7, 5000], torch.tensor([0, 1, 8])
    values = torch.randn(sum(sizes), dim + 1)
    accumulators = torch.zeros_like(values) if adagrad else None
    dense = values.clone().requires_grad_()
    optimizer = torch.optim.Adagrad([dense], 0.1, eps=ADAGRAD_EPSILON) if adagrad else torch.optim.SGD([dense], 0.1)
    for _ in range(3):
        ids = torch.stack([torch.randint(size, (batch,), dtype=torch.int32) for size in sizes])
        ids[-1, 0] = sizes[-1] - 1
        rows = dense[ids.T + offsets]
        torch.testing.assert_close(kernels.gather(values, offsets, ids), Rows(rows[..., :-1], rows[..., -1]))
        gradients = torch.randint(-8, 9, rows.shape) / 8  # these add up exactly in any order
        optimizer.zero_grad()
        rows.backward(gradients)
        optimizer.step()
        kernels.update(values, accumulators, offsets, ids, Rows(gradients[..., :-1], gradients[..., -1]), 0.1)
        torch.testing.assert_close(values, dense.detach())
    if adagrad:
        torch.testing.assert_close(accumulators, optimizer.state[dense]["sum"])


def test_kernels_leave_the_thread_count_alone():
    code = """if True:
        import torch
        from rec_dist.embeddings.cpu_kernels import gather
        torch.set_num_threads(1)
        gather(torch.zeros(1, 17), torch.tensor([0]), torch.zeros(1, 1, dtype=torch.int32))
        print(torch.get_num_threads())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"
