"""Each global attention layer against its formula, written out over all pairs."""

import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.profiler import ProfilerActivity, profile

import pygno
from pygno.nn import (
    Attention,
    CodomainAttention,
    LinearAttention,
    PatchAttention,
    RotaryEncoding,
    SliceAttention,
)
from pygno.ops import chunking
from pygno.ops.attention import softmax as attention


def cloud(points, channels=8):
    x, pos = torch.randn(points, channels), torch.rand(points, 2)
    return x.double(), pos.double(), 0.1 + torch.rand(points).double()


def heads(layer, f):
    return f.unflatten(-1, (layer.heads, -1)).transpose(0, 1)


def turned(layer, f, pos):
    return heads(layer, f) if layer.rotary is None else layer.rotary(heads(layer, f), pos)


def integral(layer, kernel, value):
    """``kernel`` is [heads, queries, sources], with the weights in it."""
    return layer.out((kernel @ heads(layer, value)).transpose(0, 1).flatten(1))


def softmax_formula(layer, x, pos, weight, y, at):
    q, k = turned(layer, layer.query(y), at), turned(layer, layer.key(x), pos)
    kernel = (q @ k.mT / math.sqrt(q.shape[-1])).exp() * weight
    return integral(layer, kernel / kernel.sum(-1, keepdim=True), layer.value(x))


def linear_formula(layer, x, pos, weight, y, at):
    share = weight / weight.sum()

    def standardized(linear, f):
        mean = share @ linear(x)
        return (linear(f) - mean) / (share @ (linear(x) - mean).square() + 1e-5).sqrt()

    if layer.form == "normalized":
        q, k = heads(layer, layer.query(y)).softmax(-1), heads(layer, layer.key(x)).softmax(-1)
        kernel = q @ k.mT * share
        return integral(layer, kernel / kernel.sum(-1, keepdim=True), layer.value(x))
    q = standardized(layer.query, y) if layer.form == "fourier" else layer.query(y)
    v = standardized(layer.value, x) if layer.form == "galerkin" else layer.value(x)
    kernel = turned(layer, q, at) @ turned(layer, standardized(layer.key, x), pos).mT
    return integral(layer, kernel * share, v)


def slice_formula(layer, x, pos, weight, y, at):
    mass = heads(layer, layer.assign(x)).softmax(-1).mT * weight / weight.sum()
    tokens = mass @ heads(layer, layer.value(x)) / (mass.sum(-1, keepdim=True) + 1e-6)
    mixed = nn.functional.scaled_dot_product_attention(*layer.tokens(tokens).chunk(3, -1))
    spread = heads(layer, layer.assign(y)).softmax(-1) @ mixed
    return layer.out(spread.transpose(0, 1).flatten(1))


def codomain_formula(layer, x, pos, weight, y, at):
    share, width = weight / weight.sum(), layer.query.in_features
    keys = [heads(layer, layer.key(f)) for f in x.split(width, -1)]
    values = torch.stack([heads(layer, layer.value(f)) for f in y.split(width, -1)])
    out = []
    for f in x.split(width, -1):
        q = heads(layer, layer.query(f))
        scores = torch.stack([(q * k).sum(-1) @ share for k in keys]) / math.sqrt(q.shape[-1])
        mixed = (scores.softmax(0)[..., None, None] * values).sum(0)
        out.append(layer.out(mixed.transpose(0, 1).flatten(1)))
    return torch.cat(out, -1)


def patch_formula(layer, x, pos, weight, y, at):
    """For 3 x 4 patches of the unit square, whose first axis is periodic."""

    def windows(p):
        around = (3 * p[:, :1] - 0.5 - torch.arange(3) + 1.5) % 3 - 1.5
        across = (4 * p[:, 1:] - 0.5).clamp(0, 3) - torch.arange(4)
        a, b = ((math.pi / 2 * t.clamp(-1, 1)).cos().square() for t in (around, across))
        return (a[:, :, None] * b[:, None]).flatten(1)

    mass = windows(pos).T * weight / weight.sum()
    tokens = mass @ x / (mass.sum(1, keepdim=True) + 1e-6 / 12) + layer.embedding
    q, k = heads(layer, layer.query(tokens)), heads(layer, layer.key(tokens))
    kernel = (q @ k.mT / math.sqrt(q.shape[-1])).exp() * mass.sum(1)
    return windows(at) @ integral(layer, kernel / kernel.sum(-1, keepdim=True), layer.value(tokens))


def rotary():
    return RotaryEncoding(2, 1)


CASES = {
    "softmax": (lambda: Attention(8, 2), softmax_formula),
    "softmax, rotary": (lambda: Attention(8, 1, rotary=rotary()), softmax_formula),
    "galerkin": (lambda: LinearAttention(8, 2, rotary=rotary()), linear_formula),
    "fourier": (lambda: LinearAttention(8, 2, form="fourier"), linear_formula),
    "normalized": (lambda: LinearAttention(8, 2, form="normalized"), linear_formula),
    "slice": (lambda: SliceAttention(8, 2, slices=5), slice_formula),
    "codomain": (lambda: CodomainAttention(8, 2, 2), codomain_formula),
    "patch": (lambda: PatchAttention(8, 2, 2, patches=(3, 4), period=(1, None)), patch_formula),
}
SIZES = st.lists(st.tuples(st.integers(1, 30), st.integers(0, 20)), min_size=1, max_size=5)


@pytest.mark.parametrize("name", CASES)
@given(sizes=SIZES)
def test_cross_attention_in_a_ragged_batch_is_the_formula_on_each_sample(name, sizes):
    torch.manual_seed(len(sizes))
    make, formula = CASES[name]
    layer = make().double()
    samples = [(*cloud(n), *cloud(m)[:2]) for n, m in sizes]
    x, pos, weight, y, at = map(torch.cat, zip(*samples, strict=True))
    batch = tuple(3 * torch.repeat_interleave(n) for n in torch.tensor(sizes).T)
    expected = torch.cat([formula(layer, *sample) for sample in samples])
    torch.testing.assert_close(layer((x, y), (pos, at), weight, batch), expected)


@pytest.mark.parametrize("name", CASES)
def test_blocks_of_points_give_the_formula_and_its_gradients(backend, name, monkeypatch):
    for module, limit in (
        (chunking, "BLOCK_VALUES"),
        (chunking, "GPU_BLOCK_VALUES"),
        (chunking, "LEAST_POINTS"),
        (attention, "_BLOCK_SCORES"),
    ):
        monkeypatch.setattr(module, limit, 7)
    make, formula = CASES[name]
    layer = make().double()
    x, pos, weight = inputs = [f.requires_grad_() for f in cloud(30)]
    is_void = torch.arange(30) < 8  # A whole block has no weight.
    other = {
        key: torch.randn_like(p, requires_grad=True) / 3 for key, p in layer.named_parameters()
    }

    def derivatives(out, parameters):
        leaves = [*inputs, *parameters]
        return out, *torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)

    out = torch.func.functional_call(layer, other, (x, pos, weight * ~is_void))
    actual = derivatives(out, other.values())
    layer.load_state_dict(other)
    out = formula(layer, x, pos, weight * ~is_void, x, pos)
    torch.testing.assert_close(actual, derivatives(out, layer.parameters()))


@pytest.mark.parametrize("cross", [False, True])
def test_equal_weights_give_torchs_multihead_attention(backend, cross):
    layer, theirs = Attention(12, 3), nn.MultiheadAttention(12, 3, batch_first=True)
    with torch.no_grad():
        parts = layer.query, layer.key, layer.value
        theirs.in_proj_weight.copy_(torch.cat([part.weight for part in parts]))
        theirs.in_proj_bias.copy_(torch.cat([part.bias for part in parts]))
    theirs.out_proj.load_state_dict(layer.out.state_dict())
    x, pos, weight = 3 * torch.randn(2, 50, 12), torch.rand(50, 2), torch.full((50,), 0.37)
    y, at = (torch.randn(2, 7, 12), torch.rand(7, 2)) if cross else (x, pos)
    actual = layer((x, y), (pos, at), weight) if cross else layer(x, pos, weight)
    torch.testing.assert_close(actual, theirs(y, x, x)[0])


def largest_tensor(run):
    """The entries of the largest operand of any op, and the names of the ops."""
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        run()
    events = profiler.events()
    shapes = [shape for event in events for shape in event.input_shapes]
    return max(map(math.prod, shapes)), [event.name for event in events]


@pytest.mark.parametrize("channels", [2, 10])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("learned", [False, True])
def test_softmax_attention_is_fused_and_stores_no_scores(channels, dtype, learned):
    layer = Attention(channels, 2).to(dtype)
    x, pos, weight = cloud(600, channels)
    batch = (torch.arange(600) >= 250).long()
    largest, names = largest_tensor(
        lambda: layer(x.to(dtype), pos, weight.requires_grad_(learned), batch).sum().backward()
    )
    assert "aten::_scaled_dot_product_flash_attention_for_cpu_backward" in names
    assert largest < 250 * 250 / 2


def test_small_samples_share_a_call_and_are_not_padded_to_a_large_one():
    sizes = torch.cat([torch.randint(20, 31, (100,)), torch.tensor([900])])
    layer, inputs = Attention(8, 2).double(), cloud(int(sizes.sum()))
    largest, names = largest_tensor(lambda: layer(*inputs, torch.repeat_interleave(sizes)))
    assert names.count("aten::scaled_dot_product_attention") <= 3
    assert largest < 3 * inputs[0].numel()


def test_a_huge_score_outweighs_a_tiny_weight_but_not_a_zero_one(backend):
    layer = Attention(1, 1)
    for linear in (layer.query, layer.key, layer.value, layer.out):
        nn.init.ones_(linear.weight), nn.init.zeros_(linear.bias)
    x, weight = torch.tensor([[-2e4], [-1e4], [1e4]]), torch.tensor([1, 1e-12, 0])
    out = layer((x, torch.tensor([[1e4], [-1e4]])), (x, torch.zeros(2, 1)), weight)
    assert out.flatten().tolist() == [-1e4, -2e4]


@pytest.mark.parametrize("learned", [False, True])
def test_huge_scores_give_finite_gradients(learned):
    layer, (x, pos, weight) = Attention(8, 1), cloud(300)
    x = (1e6 * x).float().requires_grad_()
    layer(x, pos, weight.requires_grad_(learned)).sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in (x, *layer.parameters()))


@pytest.mark.parametrize("name", CASES)
def test_an_offset_in_the_values_costs_no_more_digits_than_it_takes_from_them(name):
    layer, (x, pos, weight) = CASES[name][0](), cloud(200)
    x = (x + 300).float()
    actual = layer(x, pos, weight).double()
    expected = layer.double()(x.double(), pos, weight)
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_rotary_attention_depends_on_offsets_alone():
    x, pos, weight = cloud(40)
    for layer in (Attention(8, 2, rotary=rotary()), LinearAttention(8, 2, rotary=rotary())):
        out = layer.double()(x, pos, weight)
        torch.testing.assert_close(layer(x, pos + torch.tensor([0.3, -7.1]), weight), out)
        assert not torch.allclose(layer(x, 2 * pos, weight), out, atol=1e-4)


def test_codomain_attention_takes_any_number_of_variables_in_any_order():
    layer, (x, pos, weight) = CodomainAttention(8, 2, 2).double(), cloud(20, 20)
    out = layer(x, pos, weight)
    torch.testing.assert_close(out, codomain_formula(layer, x, pos, weight, x, pos))
    torch.testing.assert_close(layer(x.roll(4, -1), pos, weight), out.roll(4, -1))


def test_patches_follow_their_bounds_and_need_no_values_at_the_queries():
    unit = PatchAttention(8, 2, 2).double()
    moved = PatchAttention(8, 2, 2, bounds=((10, -3), (12, 5))).double()
    moved.load_state_dict(unit.state_dict())
    x, pos, weight = cloud(40)
    there = torch.tensor([10, -3]) + torch.tensor([2, 8]) * pos
    torch.testing.assert_close(moved(x, (there, there[:5]), weight), unit(x, pos, weight)[:5])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Attention(8, 3), "multiple of heads"),
        (lambda: Attention(8, 2, rotary=RotaryEncoding(2)), "rotary turns 8 channels"),
        (lambda: Attention(8, 2, rotary=True), "rotary must be"),
        (lambda: LinearAttention(8, 2, form="softmax"), "form must be"),
        (lambda: LinearAttention(8, 2, form="normalized", rotary=rotary()), "rotary would"),
        (lambda: SliceAttention(8, 2, slices=0), "slices"),
        (lambda: CodomainAttention(8, 2, 3), "multiple of variables"),
        (lambda: CodomainAttention(8, 4, 4), r"heads \* variables"),
        (lambda: CodomainAttention(6, 1, 2).double()(*cloud(5)), "whole variables"),
        (lambda: PatchAttention(8, 2, 2, patches=(2, 2, 2)), "patches"),
        (lambda: PatchAttention(8, 2, 2, bounds=(1, 0)), "bounds"),
        (lambda: PatchAttention(8, 2, 2, bounds=(2, 3)).double()(*cloud(5)), "outside"),
        (lambda: PatchAttention(8, 2, 3).double()(*cloud(5)), "dim=3"),
        (lambda: LinearAttention(8, 1, rotary=RotaryEncoding(3, 1)).double()(*cloud(5)), "dim=3"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_the_reference_back_end_uses_no_fused_kernel():
    with pygno.use_backend("reference"):
        _, names = largest_tensor(lambda: Attention(8, 2).double()(*cloud(9)))
    assert not any("scaled_dot_product" in name for name in names)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_under_autocast_a_gpu_uses_flash_attention_and_keeps_the_weights(monkeypatch, half):
    """The CPU has a flash kernel too. Half precision alone would round a log of 9 by 0.03."""
    layer, x, pos = Attention(16, 2), torch.randn(50, 16), torch.rand(50, 2)
    weight = torch.cat([torch.ones(1), torch.full([48], 0.9e-4), torch.zeros(1)])
    with torch.no_grad():
        layer.query.weight.zero_()
        layer.query.bias.zero_()
        layer.value.bias.zero_()
        x[0], x[1:] = 0, x[1]
        expected = layer(x, pos, weight) - layer.out.bias
    monkeypatch.setattr("pygno.nn.attention.softmax.flash_dtype", lambda _: half)
    spy = patch.object(
        attention, "scaled_dot_product_attention", wraps=scaled_dot_product_attention
    )
    with spy as called, sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        found = layer(x, pos, weight) - layer.out.bias
    assert [part.dtype for part in called.call_args.args] == [half] * 3
    assert (found - expected).norm() < 0.008 * expected.norm()
