import formulas
import pytest
import torch

from rec_dist.core.batch import Embedded, Lists
from rec_dist.core.schema import Schema
from rec_dist.engine.settings import Recipe
from rec_dist.layers import interaction, quadratic
from rec_dist.layers.activation_unit import with_products
from rec_dist.layers.attention import self_attention
from rec_dist.layers.cin import CIN
from rec_dist.layers.dropout import Dropout
from rec_dist.layers.interaction import across_fields, bi_interaction, dots_and_flat, pairwise_dots
from rec_dist.layers.matmul import Linear, matmul
from rec_dist.layers.norm import BatchNorm, statistics_over
from rec_dist.layers.pooling import dots_with_rows, weighted_sums


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def value_and_gradients(output, inputs):
    return output, *torch.autograd.grad(
        output, inputs, torch.linspace(-1, 2, output.numel()).view_as(output).to(output), retain_graph=True
    )


@pytest.mark.parametrize(("fields", "dim"), [(2, 1), (5, 6), (39, 16)])
def test_pairwise_dots_equal_the_sum_over_pairs(fields, dim):
    vectors = torch.randn(7, fields, dim, dtype=torch.float64, requires_grad=True)
    x = Embedded(vectors, None, None)
    for ours, plain in [
        (bi_interaction(x), formulas.bi_interaction(vectors)),
        (pairwise_dots(x), formulas.bi_interaction(vectors).sum(1)),
    ]:
        torch.testing.assert_close(value_and_gradients(ours, [vectors]), value_and_gradients(plain, [vectors]))


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(("fields", "dim", "numbers", "valued"), [(2, 22, 3, True), (39, 16, 0, False)])
def test_the_pair_kernel_equals_the_sum_over_pairs(monkeypatch, fields, dim, numbers, valued, bf16):
    monkeypatch.setattr(interaction, "_KERNEL_MIN_NUMBERS", 1)
    monkeypatch.delattr(interaction, "_PairProducts")
    singles, entries, raw = inputs = [
        torch.randn(7, *shape, requires_grad=True) for shape in [(fields - 1, dim), (3, dim), (numbers,)]
    ]
    vectors = torch.cat([singles, entries.sum(1, keepdim=True)], dim=1)
    x = Embedded(vectors, None, raw, None, Lists(entries.flatten(0, 1), None, torch.full((1, 7), 3), valued))
    pairs = formulas.bi_interaction(torch.cat([singles, entries], dim=1) if valued else vectors)
    plain_flat = torch.cat([vectors.flatten(1), raw], dim=1).to(torch.bfloat16 if bf16 else torch.float32)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        (dots, flat), products = dots_and_flat(x), bi_interaction(x)
    assert torch.equal(flat, plain_flat)
    both = torch.cat([dots[:, None], flat, products], dim=1), torch.cat([pairs.sum(1, True), plain_flat, pairs], dim=1)
    ours, plain = (value_and_gradients(output, inputs[: 2 + bool(numbers)]) for output in both)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(("fields", "dim"), [(1, 1), (5, 6), (39, 4)])
def test_the_field_aware_kernel_equals_torch(fields, dim):
    blocks = torch.randn(7, fields, fields, dim, requires_grad=True)
    ours, plain = (value_and_gradients(across_fields(x).float(), [blocks]) for x in (blocks, blocks.double()))
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("spread", [0.1, 4])
@pytest.mark.parametrize(("fields", "heads", "dim"), [(1, 1, 1), (17, 3, 5), (39, 2, 8)])
def test_the_attention_kernel_equals_the_formula(fields, heads, dim, spread):
    projected = (spread * torch.randn(5, fields, 4, heads, dim)).requires_grad_()
    queries, keys, values, residuals = projected.double().permute(2, 0, 3, 1, 4)
    attended = formulas.attention(0.7 * queries, keys, values) + residuals
    plain = value_and_gradients(attended.transpose(1, 2).float(), [projected])
    for x in (projected, projected.double()):  # the kernel, and what other devices run
        ours = value_and_gradients(self_attention(x, 0.7).float(), [projected])
        torch.testing.assert_close(ours, plain, atol=2e-5 * spread**2, rtol=1e-4)


def test_the_attention_kernel_in_bf16_only_rounds_its_results():
    projected = torch.randn(5, 17, 4, 3, 5).bfloat16().requires_grad_()
    in_fp32 = value_and_gradients(self_attention(projected.float(), 0.7).bfloat16(), [projected])
    torch.testing.assert_close(value_and_gradients(self_attention(projected, 0.7), [projected]), in_fp32)


@pytest.mark.parametrize("name", ["dcn", "dcnv2", "autoint"])
def test_models_that_stay_in_bf16_between_layers_are_near_fp32(data, name):
    schema, recipe = Schema.load(data), Recipe.parse(name, {"hidden": [8], "activation": "tanh"})
    model, vectors = recipe.model_type(schema, recipe.model_settings), 0.1 * torch.randn(64, schema.num_fields, 16)
    x, results = Embedded(vectors.requires_grad_(), torch.zeros(64), torch.zeros(64, 0)), []
    for bf16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = model(x)
        results.append(value_and_gradients(logits, [vectors]))
    for plain, ours in zip(*results, strict=True):
        assert 0 < (ours - plain).norm() / plain.norm() < 0.1


def test_batch_norm_equals_torch_on_the_real_rows():
    ours, plain = BatchNorm(5), torch.nn.BatchNorm1d(5)
    for _ in range(3):
        x, real = 100 + torch.randn(40, 5), torch.rand(40) < 0.7
        with statistics_over(real, lambda tensor: tensor):
            torch.testing.assert_close(ours(x)[real], plain(x[real]), atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.eval()(x), plain.eval()(x))


@pytest.mark.parametrize("share", [0.1, 0.75])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    layer, x = Dropout(share), torch.ones(100_001, 4)
    torch.testing.assert_close((layer(x) == 0).float().mean(0), torch.full([4], share), atol=0.005, rtol=0)
    assert layer(x).mean() == pytest.approx(1, abs=0.01)
    assert layer.eval()(x).equal(x)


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


@pytest.mark.parametrize(("heads", "dim"), [(1, 1), (4, 64), (3, 22)])
def test_weighted_sums_equal_a_loop(heads, dim):
    lengths = torch.tensor([0, 3, 1, 0, 40, 0])
    inputs = [torch.randn(44, width, requires_grad=True) for width in (heads, dim)]
    plain = torch.stack([w.T @ x for w, x in zip(*(part.split(lengths.tolist()) for part in inputs), strict=True)])
    expected = value_and_gradients(plain, inputs)
    for weights, entries in (inputs, [part.double() for part in inputs]):  # the kernel, and what other devices run
        ours = value_and_gradients(weighted_sums(weights, entries, lengths).float(), inputs)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(("heads", "dim"), [(1, 1), (4, 64), (3, 22)])
def test_sums_and_dots_of_entries_by_head_equal_a_loop(heads, dim):
    lengths, rows = torch.tensor([0, 3, 1, 0, 40, 0]), torch.randn(6, heads, dim)
    inputs = [torch.randn(44, *shape, requires_grad=True) for shape in [(heads,), (heads, dim)]]
    lists = list(zip(*(part.split(lengths.tolist()) for part in inputs), rows, strict=True))
    expected = value_and_gradients(torch.stack([torch.einsum("nh,nhd->hd", w, x) for w, x, _ in lists]), inputs)
    dots = torch.cat([torch.einsum("nhd,hd->nh", x, row) for _, x, row in lists])
    for weights, entries in (inputs, [part.double() for part in inputs]):
        ours = value_and_gradients(weighted_sums(weights, entries, lengths).float(), inputs)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)
        torch.testing.assert_close(dots_with_rows(entries, rows.to(entries), lengths).float(), dots)


def test_weighted_sums_broadcast_as_torch_does():
    lengths, entries = torch.tensor([5]), torch.randn(5, 3, 4)
    torch.testing.assert_close(weighted_sums(torch.ones(5, 1), entries, lengths), entries.sum(0, keepdim=True))
    for shape in [(5, 2), (4, 3)]:
        with pytest.raises(RuntimeError, match="must match"):
            weighted_sums(torch.ones(shape), entries, lengths)


@pytest.mark.parametrize(("dim", "dtype"), [(1, torch.float32), (22, torch.bfloat16), (22, torch.float32)])
def test_entries_with_products_equal_torch_to_the_bit(dim, dtype):
    lengths = torch.tensor([0, 3, 1, 0, 297, 0])
    entries, candidates = inputs = [torch.randn(rows, dim, requires_grad=True) for rows in (301, 6)]
    plain = torch.cat([entries, entries * candidates.repeat_interleave(lengths, dim=0)], dim=1).to(dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        ours = with_products(entries, candidates, lengths)
    assert torch.equal(ours, torch.nn.functional.pad(plain, (0, 0, 0, 3)))
    expected = value_and_gradients(plain, inputs)
    torch.testing.assert_close(value_and_gradients(ours[:301], inputs), expected, atol=1e-4, rtol=1e-5)
    elsewhere = with_products(entries.double(), candidates.double(), lengths).to(dtype)
    torch.testing.assert_close(value_and_gradients(elsewhere, inputs), expected, atol=1e-4, rtol=1e-2)
