"""What every layer that integrates over whole samples must do: converge, and bear hard input."""

import copy

import pytest
import torch
from refinement.meshes import box
from torch.autograd import gradcheck, gradgradcheck

import pygno
from pygno import nn

LAYERS = {
    "softmax": lambda: nn.Attention(4, 2),
    "rotary": lambda: nn.Attention(4, 1, rotary=nn.RotaryEncoding(2, 1)),
    "galerkin": lambda: nn.LinearAttention(4, 2),
    "fourier": lambda: nn.LinearAttention(4, 1, form="fourier", rotary=nn.RotaryEncoding(2, 1)),
    "normalized": lambda: nn.LinearAttention(4, 2, form="normalized"),
    "slice": lambda: nn.SliceAttention(4, 2, slices=4),
    "codomain": lambda: nn.CodomainAttention(4, 1, 2),
    "patch": lambda: nn.PatchAttention(4, 2, 2, patches=3),
    "instance norm": lambda: nn.InstanceNorm(4),
    "group norm": lambda: nn.GroupNorm(4, 2),
    "layer norm": lambda: nn.LayerNorm(4),
    "batch norm": lambda: nn.BatchNorm(4, momentum=0),  # in training mode, where it integrates
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]()


def ragged(*sizes, dtype=torch.float32):
    n, batch = sum(sizes), torch.repeat_interleave(torch.tensor(sizes))
    return *(f.to(dtype) for f in (torch.randn(n, 4), torch.rand(n, 2), 0.1 + torch.rand(n))), batch


def exact(layer, x, pos, weight, batch):
    with pygno.use_backend("reference"):
        return copy.deepcopy(layer).double()(x.double(), pos, weight.double(), batch)


def assert_near(actual, expected, tolerance):
    atol = tolerance * expected.abs().max().item()
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=atol)


def assert_finite_gradients(out, *leaves):
    for grad in torch.autograd.grad(out.float().sin().sum(), leaves, materialize_grads=True):
        assert grad.isfinite().all()


def test_the_study_says_converges_and_without_weights_it_does_not(layer):
    def weighted(data):
        return layer(data.x, data.pos, data.quad_weight)

    def unweighted(data):
        return layer(data.x, data.pos, torch.ones_like(data.quad_weight))

    mesh = box("triangle", 5, jitter=0.3)
    operator = weighted if isinstance(layer, nn.BatchNorm) else layer  # The study would call eval.
    report = pygno.refinement_study(operator, mesh, in_channels=4)
    assert report.verdict == "converges", report
    assert report.order > 1.7
    report = pygno.refinement_study(unweighted, mesh, in_channels=4)
    assert report.verdict in ("density-dependent", "diverges"), report


@pytest.mark.parametrize(("unit", "size"), [(1, 1), (1e-25, 1), (1e30, 1), (1, 100)])
def test_weights_over_twelve_orders_in_any_unit_and_large_scores(layer, unit, size):
    x, pos, _, batch = ragged(40, 25)
    weight = 10 ** torch.linspace(-12, 0, 65)[torch.randperm(65)]
    x, scaled = (size * x).requires_grad_(), (unit * weight).requires_grad_()
    out = layer(x, pos, scaled, batch)
    assert_near(out, exact(layer, x, pos, weight, batch), 1e-5 * size)
    assert_finite_gradients(out, x, scaled, *layer.parameters())


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e15])
def test_points_without_weight_change_no_output_and_no_gradient(backend, layer, value):
    x, pos, weight, batch = ragged(12, 0, 5, 9)
    kept = (batch != 2) & (torch.arange(26) % 4 > 0)
    x[~kept], weight[~kept] = value, 0
    leaves = [x.requires_grad_(), pos.requires_grad_(), weight.requires_grad_()]

    def derivatives(out):
        inputs = [*leaves, *layer.parameters()]
        return out, *torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)

    out = layer(x, pos, weight, batch)
    assert out.isfinite().all()
    expected = derivatives(layer(x[kept], pos[kept], weight[kept], batch[kept]))
    torch.testing.assert_close(derivatives(out[kept]), expected, rtol=1e-4, atol=1e-4)


def test_queries_at_the_sources_may_ask_another_sample(layer):
    x, pos, weight, batch = ragged(6, 9)
    batches = batch, torch.zeros_like(batch)
    expected = layer((x, x.clone()), (pos, pos.clone()), weight, batches)
    torch.testing.assert_close(layer((x, x), (pos, pos), weight, batches), expected)


@pytest.mark.parametrize("sources", [0, 3])
def test_a_sample_without_weight_gives_the_bias(layer, sources):
    y, at = torch.randn(6, 4, requires_grad=True), torch.rand(6, 2)
    x, pos = torch.full((sources, 4), torch.nan), torch.rand(sources, 2)
    out = layer((x, y), (pos, at), torch.zeros(sources))
    if isinstance(layer, nn.CodomainAttention):  # All scores are zero.
        expected = layer.out(layer.value(y.view(6, 2, 2).mean(1))).repeat(1, 2)
    elif isinstance(layer, nn.BatchNorm):  # It falls back on the running statistics.
        expected = y / (1 + layer.eps) ** 0.5
    else:
        expected = getattr(layer, "out", layer).bias.expand(6, 4)
    torch.testing.assert_close(out, expected)
    assert_finite_gradients(out, y, *layer.parameters())


@pytest.mark.parametrize("shape", [(0, 4), (2, 0, 4), (0, 5, 4)])
def test_no_points_or_no_functions_give_an_empty_output(layer, shape):
    _, pos, weight, batch = ragged(shape[-2])
    x = torch.zeros(shape, requires_grad=True)
    for samples in (None, batch):
        out = layer(x, pos, weight, samples)
        assert out.shape == shape
        assert_finite_gradients(out, x, *layer.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_sums_many_tiny_weights(layer, dtype, autocast):
    x, pos, weight, batch = ragged(1200, 30)
    x, weight = x + 1, 1e-12 * weight**8
    if not autocast:
        layer, x = layer.to(dtype), x.to(dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = layer(x.requires_grad_(), pos, weight, batch)
    assert autocast or out.dtype == dtype
    assert_near(out, exact(layer, x, pos, weight, batch), 3 * torch.finfo(dtype).eps)
    assert_finite_gradients(out, x)


def test_first_and_second_derivatives_match_finite_differences(layer):
    *inputs, batch = ragged(4, 10, dtype=torch.float64)
    inputs = [f.requires_grad_() for f in inputs]
    layer = layer.double()

    def function(*inputs):
        return layer(*inputs, batch)

    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_torch_func_gives_what_autograd_gives(layer):
    x, pos, weight, batch = ragged(3, 9, dtype=torch.float64)
    layer = layer.double()

    def loss(weight, x=x):
        return layer(x, pos, weight, batch).sin().sum()

    expected = torch.autograd.functional.hessian(loss, weight)
    torch.testing.assert_close(torch.func.hessian(loss)(weight), expected)
    weights, xs = torch.stack([weight, weight**2]), torch.stack([x, -x])
    expected = torch.stack([loss(*pair) for pair in zip(weights, xs, strict=True)])
    torch.testing.assert_close(torch.vmap(loss)(weights, xs), expected)


def test_one_sample_compiles_to_one_graph(layer):
    x, pos, weight, _ = ragged(20)
    weight[3], x[3] = 0, torch.nan
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, pos, weight), layer(x, pos, weight))


def test_bad_input_is_named(layer):
    x, pos, weight, batch = ragged(3, 4)
    for arguments, message in [
        ((x, pos, -weight), "quad_weight must be finite and not negative"),
        ((x, pos, weight * torch.nan), "quad_weight must be finite"),
        ((x, pos, weight[1:]), r"quad_weight must be \[7\]"),
        ((x, pos, weight, batch.flip(0)), "batch is not sorted"),
        ((x[1:], pos, weight), "x must be"),
        ((x.double(), pos, weight), "Convert one"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            layer(*arguments)


def test_reset_parameters_reaches_every_tensor(layer):
    with torch.no_grad():
        for tensor in layer.state_dict().values():
            tensor.fill_(7)
    layer.reset_parameters()
    assert all(tensor.abs().max() < 7 for tensor in layer.state_dict().values())
