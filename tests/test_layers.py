import formulas
import pytest
import torch

from rec_dist.layers import quadratic
from rec_dist.layers.cin import CIN
from rec_dist.layers.interaction import pairwise_dots
from rec_dist.layers.matmul import Linear, matmul


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def value_and_gradients(output, inputs):
    return output, *torch.autograd.grad(
        output, inputs, torch.linspace(-1, 2, output.numel()).view_as(output).to(output)
    )


@pytest.mark.parametrize(("fields", "dim"), [(2, 1), (5, 6), (39, 16)])
def test_pairwise_dots_equal_the_sum_over_pairs(fields, dim):
    vectors = torch.randn(7, fields, dim, dtype=torch.float64, requires_grad=True)
    expected = value_and_gradients(formulas.pairwise_dots(vectors), [vectors])
    torch.testing.assert_close(value_and_gradients(pairwise_dots(vectors), [vectors]), expected)


@pytest.mark.parametrize("widths", [[3], [3, 4], [3, 4, 5], [5, 4, 3, 2], [2, 3, 4, 3, 2]], ids=str)
@pytest.mark.parametrize("fields", [1, 2, 5, 6])
def test_cin_equals_the_paper(monkeypatch, fields, widths):
    monkeypatch.setitem(quadratic._SLICE_BYTES, "cpu", 1)  # 150 columns then make three slices
    layer = CIN(fields, widths).double()
    vectors = torch.randn(50, fields, 3, dtype=torch.float64, requires_grad=True)
    inputs = [vectors, *layer.parameters()]
    expected = value_and_gradients(formulas.cin(vectors, layer.kernels, layer.outputs), inputs)
    torch.testing.assert_close(value_and_gradients(layer(vectors), inputs), expected)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
@pytest.mark.parametrize("depth", [2, 3, 4])
def test_cin_at_full_size(depth, bf16, tolerance):
    layer = CIN(39, [64] * depth)
    vectors = (0.3 * torch.randn(96, 39, 16)).requires_grad_()
    inputs = [vectors, *layer.parameters()]
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = layer(vectors)
    expected = value_and_gradients(formulas.cin(vectors, layer.kernels, layer.outputs), inputs)
    for ours, plain in zip(value_and_gradients(output.float(), inputs), expected, strict=True):
        assert (ours - plain).norm() / plain.norm() < tolerance


@pytest.mark.parametrize("rows", [3, 1000])
def test_linear_equals_torch(rows):
    layer = Linear(120, 90)
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(rows, 120, requires_grad=True)
    inputs = [x, layer.weight, layer.bias]
    expected = value_and_gradients(x @ layer.weight.T + layer.bias, inputs)
    torch.testing.assert_close(value_and_gradients(layer(x), inputs), expected, atol=1e-3, rtol=1e-4)


def test_matmul_takes_any_strides():
    square = torch.randn(400, 400)
    layouts = [square[:200, :200].contiguous(), square[:200, :200].contiguous().T, square[:200, :200], square[::2, ::2]]
    for left in layouts:
        for right in layouts:
            torch.testing.assert_close(matmul(left, right), left @ right, atol=1e-4, rtol=1e-4)
